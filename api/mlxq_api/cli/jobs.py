"""`mlxq jobs` and `mlxq retry`."""

import math
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from typer import Argument, Option

from mlxq.durations import roughly, seconds_in
from mlxq.errors import Code, SetupError
from mlxq_api.cli import options
from mlxq_api.cli.connecting import checked_tenant, connected
from mlxq_api.cli.terminal import output, say, show_table

if TYPE_CHECKING:
    from mlxq.store.operating.listing import Choice, ListedJob
    from mlxq.store.store import Store

_CELERYS = {"pending": "queued", "started": "running", "success": "succeeded", "failure": "failed"}
_AGE = "such as 90s, 15m, 2h or 7d"

_CHOICE = options.panel(
    "Which jobs",
    {
        "tenant": options.flag(str, "Only this tenant's jobs.", callback=checked_tenant),
        "code": options.flag(str, "Only the jobs that failed with this code, such as timeout."),
        "older_than": options.flag(
            str, f"Only the jobs of at least this age, {_AGE}.", metavar="AGE"
        ),
        "newer_than": options.flag(str, "Only the jobs of at most this age.", metavar="AGE"),
    },
)


@options.with_flags(_CHOICE, options.REDIS)
def jobs(
    state: Annotated[
        list[str] | None,
        Option(
            help="Only the jobs that are queued, paused, scheduled, running, succeeded, failed or "
            "revoked. Repeat it for several.",
            rich_help_panel="Which jobs",
        ),
    ] = None,
    run: Annotated[
        str | None, Option(help="Only the jobs of this run or batch.", rich_help_panel="Which jobs")
    ] = None,
    limit: Annotated[int, Option(min=0, help="The most jobs to list. 0 lists all.")] = 50,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each job.")] = False,
    **flags: Any,
) -> None:
    """List jobs by state, tenant, run and age, without their text."""
    from mlxq.store.operating.listing import JobList
    from mlxq.store.store import Store

    asked = {name: flags.pop(name) for name in _CHOICE}
    with connected(flags) as app:
        choice = _choice(store := Store(app), state or [], run, **asked)
        found = JobList(store).latest(choice, limit + 1 if limit else None)
    if as_json:
        print("".join(f"{job.model_dump_json()}\n" for job in found[: limit or None]), end="")
    elif found:
        _show(found[: limit or None])
    else:
        say("There is no such job.", output)
    if 0 < limit < len(found):
        say(f"There are more than these {limit:,}. --limit 0 lists them all.")


@options.with_flags(_CHOICE, options.REDIS)
def retry(
    job_ids: Annotated[
        list[str] | None,
        Argument(metavar="[ID]...", help="The ids of failed jobs.", show_default=False),
    ] = None,
    **flags: Any,
) -> None:
    """Run failed jobs again, by id or by code, and print the id of each new job."""
    from mlxq.store.operating.listing import JobList
    from mlxq.store.operating.retries import CannotRetry, Retries
    from mlxq.store.store import Store

    asked = {name: flags.pop(name) for name in _CHOICE}
    if any(asked.values()) if job_ids else not asked["code"]:
        raise SetupError("give either the ids of failed jobs, or --code with any other choices")
    with connected(flags) as app:
        retries, refused = Retries(store := Store(app)), 0
        if not job_ids:
            failed = JobList(store).latest(_choice(store, ["failed"], None, **asked), None)
            job_ids = [job.id for job in reversed(failed) if job.can_retry]
            _say_what_is_left([job for job in failed if not (job.can_retry or job.retried_as)])
        for job_id in job_ids:
            try:
                new = retries.retry(job_id)
            except CannotRetry as refusal:
                refused += 1
                say(f"mlxq: {refusal}")
                continue
            print(new.id, flush=True)
            if not new.is_new:
                say(f"{job_id} has been retried before, as that job.")
            if new.lacks_follow_ups:
                say(f"The retry of {job_id} runs by itself, without its chain or its chord.")
    if asked["code"]:
        say(f"{len(job_ids) - refused:,} job(s) that failed as {asked['code']} are queued again.")
    if refused:
        raise typer.Exit(1)


def _choice(store: "Store", states: list[str], run: str | None, **asked: Any) -> "Choice":
    from mlxq.store.operating.listing import STATES, Choice
    from mlxq.store.operating.runs import Runs

    names = [name.strip().lower() for given in states for name in given.split(",")]
    chosen: Any = frozenset(_CELERYS.get(name, name) for name in names or STATES)
    if wrong := sorted(chosen - set(STATES)):
        raise SetupError(f"--state {wrong[0]}: the states are {', '.join(STATES)}")
    chosen |= {"paused"} if "queued" in chosen else set()  # A paused job is on its queue too.
    if (code := asked["code"]) and code not in get_args(Code):
        raise SetupError(f"--code {code}: the codes are {', '.join(get_args(Code))}")
    ages = (
        _seconds("older-than", asked["older_than"], 0),
        _seconds("newer-than", asked["newer_than"], math.inf),
    )
    return Choice(chosen, asked["tenant"], run and Runs(store).find(run).id, code, *ages)


def _seconds(flag: str, given: str | None, default: float) -> float:
    if (seconds := default if given is None else seconds_in(given)) is None:
        raise SetupError(f"--{flag} takes an age {_AGE}, and not {given!r}")
    return seconds


def _show(found: list["ListedJob"]) -> None:
    columns = {"id": "id", "state": "state", "code": "code", "queue": "queue", "tenant": "tenant"}
    columns |= {"run": "run", "retried as": "retried_as"}
    columns = {title: n for title, n in columns.items() if any(getattr(job, n) for job in found)}
    rows = [
        [getattr(job, n) or "" for n in columns.values()] + [roughly(job.age_seconds)]
        for job in found
    ]
    show_table([*columns, "age"], rows, whole=["id", "retried as"], is_ruled=False)


def _say_what_is_left(failed: list["ListedJob"]) -> None:
    if of_runs := sum(bool(job.run) for job in failed):
        say(f"{of_runs:,} such job(s) belong to runs, which retry them with --retry-failed.")
    if others := len(failed) - of_runs:
        say(f"{others:,} such job(s) have no fields left. `mlxq retry ID` says why.")
