"""The program that a converter's process runs. It sends each page as soon as it has read it."""

import contextlib
import hashlib
import json
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from mlxq_documents.pages import MAX_CHARACTERS, Options, Page, Unreadable, require_few_pages
from mlxq_documents.reading import Reading


def replies(path: str, digest: str, command: str | None, vision: bool) -> Iterator[dict[str, Any]]:
    pages = characters = 0
    try:
        data = Path(path).read_bytes()
        if hashlib.sha256(data).hexdigest() != digest:
            raise Unreadable("it changed during the run")
        for found in Reading(Options(command, vision)).file(path, data):
            text = found[0].encode(errors="replace").decode().replace("\0", "").strip()
            text = re.sub(r"\r\n?", "\n", text)
            if not isinstance(found, Page):
                yield {"skipped": text}
                continue
            require_few_pages(pages := pages + 1)
            # The mark stands for the image wherever rows are compared by their text.
            text = f"[image {digest[:16]}, page {pages}]" if found.image else text
            if (characters := characters + len(text)) > MAX_CHARACTERS:
                raise Unreadable(f"it has more than the limit of {MAX_CHARACTERS:,} characters")
            yield {"page": [text, found.is_from_ocr, found.image]}
        yield {"problem": None if characters else "it holds no text"}
    except Unreadable as problem:
        yield {"problem": str(problem)}
    except OSError as error:
        yield {"problem": f"cannot read it: {error.strerror}"}


def _end_with(owner: int) -> None:
    """End this process and any command that it runs, once its owner has been killed."""
    while os.getppid() == owner:
        time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    connection = Connection(sys.stdin.fileno())
    with contextlib.suppress(EOFError, ConnectionError):
        connection.recv_bytes()
        connection.send_bytes(b"{}")
        while True:
            for reply in replies(*json.loads(connection.recv_bytes())):
                connection.send_bytes(json.dumps(reply).encode())
