"""`mlxq update` and `mlxq export` as Python functions. Both work from what a run has stored."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq.frames import as_frame, library_of
from mlxq.names import worker_name
from mlxq_api.bulk.arguments import DERIVED, Call, sort_arguments, with_recipe
from mlxq_api.bulk.extracting import Summary, run_call
from mlxq_api.bulk.stored_code import OF_THE_QUEUE, require_own_code
from mlxq_api.bulk.stored_paths import located
from mlxq_bulk import exporting, migration
from mlxq_bulk.plans.recipes import asks_for_thinking
from mlxq_bulk.running.run_folder import from_an_earlier_release, no_run, stored_settings
from mlxq_bulk.settings import ReadSettings, RunSettings

log = logging.getLogger("mlxq.bulk")

_OF_THE_ENGINE = ("memory", "max_batch")
_OF_THE_EXAMPLES = ("prompt", "schema", "json_schema", "as_printed", "classes")


def update(output: str | Path, source: Any = None, **options: Any) -> Summary:
    """Run the new and the changed rows of an input, with the settings that a run has stored.

    Without a `source`, it reads the run's last input again. `options` are those of `extract`, and
    replace the stored ones.
    """
    if (settings := stored_settings(output := Path(output))) is None:
        if migration.is_due(output):
            raise from_an_earlier_release(output)
        raise no_run(output)
    given = with_recipe(options)
    if options.get("recipe") is not None:
        settings = _without_recipe(settings)
    if source is None and not (source := [located(each, output) for each in settings.input]):
        raise SetupError(f"name the input, since {output} was made from a frame or a pipe")
    source = as_frame(source)
    if given.get("redis") == "":
        del given["redis"]
        settings = _without_where(settings, *OF_THE_QUEUE, "remote")
    stored = _arguments(settings, output, given)
    if given.get("system") == "":
        stored.pop("system", None)
        del given["system"]
    if library_of(source):
        stored = {
            n: v for n, v in stored.items() if n == "prompt" or n not in ReadSettings.model_fields
        }
    changed = given.keys() & set(_OF_THE_EXAMPLES)
    if settings.validators and given.get("schema") == located(settings.validators, output):
        changed.discard("schema")
    if settings.examples and "examples" not in given and changed:
        raise SetupError(
            "the examples were written for the stored prompt and schema; give --examples again"
        )
    call = sort_arguments(
        {"keep_loaded": bool(library_of(source))} | stored | given | {"update": True},
        settings.examples,
    )
    return run_call(source, output, call)


def export(output: str | Path, path: str | Path, explode: str | None = None) -> Summary:
    """Write a run's answers, with their corrections, as xlsx, CSV, Parquet, JSONL or SQLite.

    It first takes in any edits of the run's own table. `explode` names a list whose items get a row
    each. By default that is as the run has it, and "" gives one row for each of the input's.
    """
    return Summary(exporting.export(Path(output), Path(path), explode), {})


def stored_call(settings: RunSettings, output: Path, memory: str | None = None) -> Call:
    """Return the call that answers rows as a run does. `memory` is for a model in this process."""
    call = sort_arguments(_arguments(settings, output, {}), settings.examples)
    is_own = memory and not call.where.is_remote
    return replace(call, where=replace(call.where, memory=memory)) if is_own else call


def _without_recipe(settings: RunSettings) -> RunSettings:
    """A new recipe replaces all that shapes an answer, so a key that it has dropped is gone."""
    of_input = {*ReadSettings.model_fields.keys() - {"prompt"}, "key", "append", "input"}
    job = {"locale": settings.job.get("locale"), "thinking_budget": 0}
    return RunSettings(
        **settings.model_dump(include={*of_input, "only", "explode", "doubt_below", "signatures"}),
        job=job,
        where=_without_where(settings, "adapter").where,
    )


def _without_where(settings: RunSettings, *names: str) -> RunSettings:
    where = {name: value for name, value in settings.where.items() if name not in names}
    return settings.model_copy(update={"where": where})


def _arguments(settings: RunSettings, output: Path, given: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `extract` that give these settings, but for what `given` replaces."""
    if given.keys() & {"redis", "remote"}:
        settings = _without_where(settings, *_OF_THE_ENGINE, "redis", "remote")
    require_own_code(settings, output, given)
    stored = settings.model_dump(exclude=DERIVED)
    stored |= settings.job
    if settings.retries is not None and "schema" not in given:
        if not settings.validators:
            raise SetupError(
                "the run's pydantic class cannot be imported; give it as the schema again"
            )
        stored["schema"] = located(settings.validators, output)
    if asks_for_thinking(given) and stored.get("thinking_budget") == 0:
        del stored["thinking_budget"]
    if "system_file" in given:
        stored.pop("system", None)
    where = {name: located(value, output) for name, value in settings.where.items()}
    names = {worker_name(str(each.get("model"))) for each in (where, given)}
    is_another_model = "model" in given and len(names) > 1 and "adapter" not in given
    if is_another_model and where.pop("adapter", None):
        log.warning("Another model runs without the run's adapter. To keep it, give --adapter.")
    for name in (name for name, value in where.items() if value is None and name not in given):
        flag = f"--{name.replace('_', '-')}"
        raise SetupError(f"give {flag} again: its URL has a password, so the run has not stored it")
    return stored | where
