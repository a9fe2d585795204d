"""Returns a run's rows as a frame of the kind that was given, with the answers as new columns."""

from typing import Any

from mlxq.frames import column_names, extended, library_of
from mlxq_bulk.database.view import Entry
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.settings import RunSettings
from mlxq_bulk.tally import Tally
from mlxq_bulk.writers.contents import Contents
from mlxq_bulk.writers.explode import list_named
from mlxq_bulk.writers.table import Table
from mlxq_bulk.writers.tables import report


def frame_of(
    given: Any,
    entries: list[tuple[int, Entry]],
    columns: list[str],
    plan: ExtractionPlan,
    settings: RunSettings,
    tally: Tally,
    is_quiet: bool = False,
) -> Any:
    """Each entry comes with its row's place in the input. The rows of files are a list of dicts."""
    library, explode = library_of(given), list_named(settings.explode, plan.fields)
    contents = Contents(lambda: (entry for _, entry in entries), tally, [] if library else columns)
    reserved = column_names(given) if library else []
    table = Table(plan, settings.doubt_below, explode, contents, reserved=reserved)
    lines = list(table.lines())
    if not is_quiet:
        report(table)
    places = [entries[line.place][0] for line in lines]
    if library in (None, "dicts"):
        names = [column.name for column in table.columns]
        return [
            {**(given[at] if library else {}), **dict(zip(names, line.values, strict=True))}
            for at, line in zip(places, lines, strict=True)
        ]
    from mlxq_bulk.writers.parquet import arrays_of

    is_whole = places == list(range(len(given)))
    return extended(given, None if is_whole else places, arrays_of(table.columns, lines))
