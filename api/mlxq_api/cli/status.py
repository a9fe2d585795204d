"""`mlxq status` and `mlxq result`."""

import contextlib
import json
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from mlxq.durations import roughly
from mlxq.errors import JobError
from mlxq_api.cli import options
from mlxq_api.cli.connecting import connected
from mlxq_api.cli.terminal import output, say, show_table

if TYPE_CHECKING:
    from mlxq.store.operating.runs import RunReport
    from mlxq.store.overview import Overview

WATCH_SECONDS = 2
NAMED_ROWS = 5
_COLUMNS = {
    "running": "running",
    "waiting": "waiting",
    "jobs/s": "jobs_per_second",
    "tokens/s": "tokens_per_second",
    "cache hits": "cache_hit_rate",
    "memory": "memory",
}

JobId = Annotated[str, Argument(metavar="ID", help="A job's id.")]


@options.with_flags(options.REDIS)
def status(
    watch: Annotated[bool, Option("--watch", help="Show it afresh every two seconds.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print it as one line of JSON.")] = False,
    **flags: Any,
) -> None:
    """Show the workers, the queues, the runs, the pauses and the dead letters."""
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
    wait: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How long to wait for the job to end.")
    ] = 0,
    **flags: Any,
) -> None:
    """Print a job's state and its result, as JSON."""
    from mlxq import Client
    from mlxq.store.operating.listing import JobList
    from mlxq.store.store import Store

    with connected(flags) as app:
        handle, found = Client(app).job(job_id), None
        try:
            with contextlib.suppress(TimeoutError):
                found = handle.result(wait)
        except JobError as lost:
            say(f"mlxq: {lost.message}")
        state = handle.state()
        freed = JobList(Store(app)).find_ended(job_id) if state == "PENDING" else None
    printed = {"id": job_id, "state": state, "result": found and found.model_dump()}
    print(json.dumps(printed, indent=2, ensure_ascii=False))
    if freed:
        where = f" The output of the run {freed.run} has it." if freed.run else ""
        ending = f"{freed.state}, {freed.code}" if freed.code else freed.state
        say(f"It has ended ({ending}), and its result is no longer in Redis.{where}")
    elif state == "PENDING":
        say("It waits in a queue, has expired, or was never sent.")
    if not found or found.error or found.finish_reason == "revoked":
        raise typer.Exit(1)


def _show(overview: "Overview") -> None:
    from mlxq.store.pauses import Pause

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
        show_table(["worker", "model", "state", *_COLUMNS], workers, is_ruled=False)
    else:
        say("No worker is running.", output)
    queues = [
        [
            each.name + " (paused)" * each.paused,
            f"{each.jobs:,}"
            + f" ({each.paused_jobs:,} paused)" * (bool(each.paused_jobs) > each.paused),
            str(each.workers),
            roughly(overview.oldest_seconds[each.name])
            if overview.oldest_seconds[each.name]
            else "",
        ]
        for each in overview.queues
    ]
    output.line()
    show_table(["queue", "jobs", "workers", "oldest"], queues, is_ruled=False)
    output.line()
    _show_runs(overview.runs)
    counts = f"{overview.held:,} held by workers, {overview.scheduled:,} scheduled"
    say(f"{counts}, {overview.dead:,} dead letter(s) in mlxq:dead", output)
    for entry in overview.latest_dead:
        say(f"  from {entry.get('queue')}, id {entry.get('id')}: {entry.get('reason')}", output)
    for queue in overview.queues:
        if queue.jobs and not queue.workers:
            name = queue.name.partition(".")[2]
            command = f"mlxq worker --name {name}" if name else "mlxq worker"
            say(f"{queue.name} has {queue.jobs:,} job(s) and no worker. Start `{command}`.", output)
    names = {run.id: run.name for run in overview.runs}
    for pause in overview.pauses:
        name = names.get(pause.name, pause.name) if pause.kind == "run" else pause.name
        undo = Pause(pause.kind, pause.name).undoing
        say(
            f"The {pause.kind} {name} has been paused for {roughly(pause.seconds)}. "
            f"`{undo}` ends that.",
            output,
        )
    for warning in overview.warnings:
        say(f"Warning: {warning}.", output)


def _show_runs(runs: list["RunReport"]) -> None:
    rows = [
        [
            run.name,
            run.id if run.id != run.name else "",
            run.state,
            f"{run.done:,} of {run.rows:,}",
            f"{run.failed:,}",
            f"{run.rows_per_second:.3g}" if run.rows_per_second else "",
            roughly(run.seconds_left),
        ]
        for run in runs
    ]
    if rows:
        show_table(
            ["run", "id", "state", "rows done", "failed", "rows/s", "time left"],
            rows,
            is_ruled=False,
        )
        output.line()
    for run in runs:
        for code, failures in run.failures.items():
            named = ", ".join(failures.rows[:NAMED_ROWS]) + ", ..." * (failures.count > NAMED_ROWS)
            say(f"{run.name}: {failures.count:,} row(s) failed as {code}: {named}", output)
        if run.notice:
            say(f"{run.notice}.", output)
