"""Shows a call's progress, and keeps the machine awake meanwhile."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from typing import Any

from tqdm import tqdm

from mlxq_bulk.tally import Tally


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[Tally], None]]:
    """Show progress in a notebook or a terminal, from the moment that rows begin to run."""
    with contextlib.ExitStack() as stack:
        bars: list[Any] = []

        def show(tally: Tally) -> None:
            if not bars:
                bars.append(
                    stack.enter_context(tqdm(initial=tally.done, total=tally.rows, unit="row"))
                )
            bars[0].total = tally.rows
            bars[0].set_postfix(failed=tally.failed, refresh=False)
            bars[0].update(tally.done - bars[0].n)

        yield show


@contextlib.contextmanager
def staying_awake() -> Iterator[None]:
    """Keep a Mac awake within the block. `caffeinate` also ends if this process is killed."""
    if (caffeinate := shutil.which("caffeinate")) is None:
        yield
        return
    with subprocess.Popen([caffeinate, "-i", "-w", str(os.getpid())]) as process:
        try:
            yield
        finally:
            process.terminate()
