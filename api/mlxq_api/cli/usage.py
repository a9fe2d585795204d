"""`mlxq usage`."""

from datetime import datetime
from typing import Annotated, Any

from typer import Option

from mlxq_api.cli import options
from mlxq_api.cli.connecting import connected
from mlxq_api.cli.terminal import output, say, show_table

_COUNTS = {
    **{name: name for name in ("jobs", "succeeded", "failed", "revoked")},
    "prompt_tokens": "prompt tokens",
    "cached_tokens": "of those, cached",
    "completion_tokens": "answer tokens",
}


def _day(help: str) -> object:
    return Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help=help)


@options.with_flags(options.REDIS)
def usage(
    tenant: Annotated[str | None, Option(help="Show only this tenant.")] = None,
    since: Annotated[datetime | None, _day("The first day, in UTC.")] = None,
    until: Annotated[datetime | None, _day("The last day, in UTC.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each row.")] = False,
    **flags: Any,
) -> None:
    """Show the jobs and tokens of each day, tenant and model."""
    from mlxq.store.store import Store
    from mlxq.store.tenants.usage import read_usage

    with connected(flags) as app:
        days = (time.date() if time else None for time in (since, until))
        lines = read_usage(Store(app).results, tenant, *days)
    if as_json:
        print("".join(f"{line.model_dump_json()}\n" for line in lines), end="")
    elif not lines:
        say("No job has ended" + " for that choice" * bool(tenant or since or until) + ".", output)
    else:
        rows = [
            [str(each.day), each.tenant or "", each.model, *(f"{vars(each)[n]:,}" for n in _COUNTS)]
            for each in lines
        ]
        totals = (f"{sum(vars(each)[name] for each in lines):,}" for name in _COUNTS)
        rows += [["in all", "", "", *totals]] if len(rows) > 1 else []
        show_table(["day", "tenant", "model", *_COUNTS.values()], rows)
