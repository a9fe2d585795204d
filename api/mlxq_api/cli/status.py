"""`mlxq status` and `mlxq result`."""

import contextlib
import json
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from mlxq.errors import JobError
from mlxq_api.cli import options
from mlxq_api.cli.connecting import connected
from mlxq_api.cli.terminal import output, say, show_table

if TYPE_CHECKING:
    from mlxq.store.overview import Overview

WATCH_SECONDS = 2
_COLUMNS = {
    "running": "running",
    "waiting": "waiting",
    "jobs/s": "jobs_per_second",
    "tokens/s": "tokens_per_second",
    "cache hits": "cache_hit_rate",
    "memory": "memory",
}

JobId = Annotated[str, Argument(metavar="ID")]


@options.with_flags(options.REDIS)
def status(
    watch: Annotated[bool, Option("--watch", help="Show it afresh every two seconds.")] = False,
    as_json: Annotated[bool, Option("--json", help="One line of JSON.")] = False,
    **flags: Any,
) -> None:
    """Show the workers, the queues and the dead letters."""
    from mlxq.store.overview import read_overview
    from mlxq.store.retry import retry_on_outage
    from mlxq.store.store import Store

    with connected(flags) as app:
        store = Store(app)
        while True:
            overview = retry_on_outage(lambda: read_overview(store, scans_for_queues=True))
            if as_json:
                print(overview.model_dump_json(), flush=True)
            else:
                if watch:
                    output.clear()
                _show(overview)
            if not watch:
                return
            time.sleep(WATCH_SECONDS)


@options.with_flags(options.REDIS)
def result(
    job_id: JobId,
    wait: Annotated[float, Option(min=0, metavar="SECONDS", help="For it to end.")] = 0,
    **flags: Any,
) -> None:
    """Print a job's state and its result, as JSON."""
    from mlxq import Client

    with connected(flags) as app:
        handle, found = Client(app).job(job_id), None
        try:
            with contextlib.suppress(TimeoutError):
                found = handle.result(wait)
        except JobError as lost:
            say(f"mlxq: {lost.message}")
        state = handle.state()
    printed = {"id": job_id, "state": state, "result": found and found.model_dump()}
    print(json.dumps(printed, indent=2, ensure_ascii=False))
    if state == "PENDING":
        say("It waits in a queue, has expired, or was never sent.")
    if not found or found.error or found.finish_reason == "revoked":
        raise typer.Exit(1)


def _show(overview: "Overview") -> None:
    workers = [
        [
            w.hostname,
            w.name,
            w.state if w.queues else "standing by",
            *(str(w.statistics.get(k, "")) for k in _COLUMNS.values()),
        ]
        for w in overview.workers
    ]
    if workers:
        show_table(["worker", "model", "state", *_COLUMNS], workers)
    else:
        say("No worker is running.", output)
    queues = [[queue.name, f"{queue.jobs:,}", str(queue.workers)] for queue in overview.queues]
    show_table(["queue", "jobs", "workers"], queues)
    counts = f"{overview.held:,} held by workers, {overview.scheduled:,} scheduled"
    say(f"{counts}, {overview.dead:,} dead letter(s) in mlxq:dead", output)
    for entry in overview.latest_dead:
        say(f"  from {entry.get('queue')}, id {entry.get('id')}: {entry.get('reason')}", output)
    for queue in overview.queues:
        if queue.jobs and not queue.workers:
            name = queue.name.partition(".")[2]
            command = f"mlxq worker --name {name}" if name else "mlxq worker"
            say(f"{queue.name} has {queue.jobs:,} job(s) and no worker. Start `{command}`.", output)
    for warning in overview.warnings:
        say(f"Warning: {warning}.", output)
