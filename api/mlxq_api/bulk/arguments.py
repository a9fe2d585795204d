"""Sorts the arguments of `extract` into a run's settings and the options of one call."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from mlxq.errors import SetupError
from mlxq.files import read_text
from mlxq.frames import as_frame, library_of
from mlxq.names import BULK_PRIORITY
from mlxq.recipe.classes import classes_from
from mlxq.recipe.files import RecipeFile
from mlxq.recipe.mistakes import at
from mlxq.recipe.schema_argument import read_schema
from mlxq.recipe.scoring import rules_from
from mlxq.schemas import schema_of
from mlxq.settings import read_settings
from mlxq_api.bulk.stored_code import signed
from mlxq_api.bulk.stored_paths import as_stored
from mlxq_api.runners import Where, take_options
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.plans.recipes import are_turns, plan_for
from mlxq_bulk.rows import ReadOptions
from mlxq_bulk.runner import JobRunner
from mlxq_bulk.running.conditions import Conditions
from mlxq_bulk.running.run import RunOptions
from mlxq_bulk.running.window import ROWS
from mlxq_bulk.settings import PROMPT, Checked, Names, RunSettings
from mlxq_bulk.tally import Tally
from mlxq_bulk.template import columns_of

Positive = Annotated[int, Field(ge=1)]


class CallOptions(Checked):
    """The arguments that hold for one call, and are not stored with its run."""

    gold: Any = None
    compare: Any = None
    update: bool = False
    redo: Names = Field(default_factory=list)
    retry_failed: bool = False
    prune: bool = False
    drop: Names = Field(default_factory=list)
    keep_going: bool = False
    window: Positive = ROWS
    on_progress: Callable[[Tally], Any] | None = None
    sample: Positive | None = None
    random: bool = False
    random_seed: int | None = None

    @property
    def seed(self) -> int | None:
        """The seed with which a sample's rows are drawn, or None for the first rows."""
        return 0 if self.random and self.random_seed is None else self.random_seed


def known_answers(given: Any) -> list[Any]:
    """Return the argument `gold` as a list of columns, paths and frames."""
    is_several = isinstance(given, list | tuple) and not (given and library_of(given))
    every = given if is_several else [] if given is None else [given]
    return [os.fspath(each) if isinstance(each, os.PathLike) else as_frame(each) for each in every]


@dataclass(frozen=True)
class Call:
    settings: RunSettings
    options: CallOptions
    plan: ExtractionPlan
    reading: ReadOptions
    where: Where

    def runner(self) -> contextlib.closing[JobRunner]:
        return self.where.open(BULK_PRIORITY, tenant=self.plan.job.tenant)

    def with_job(self, fields: dict[str, Any]) -> "Call":
        settings = self.settings.with_job(fields)
        return replace(self, settings=settings, plan=plan_for(settings, self.plan.validators))

    def run_options(self, on_progress: Callable[[Tally], None], is_scored: bool) -> RunOptions:
        given = self.options
        redo = Conditions(given.redo, self.plan, self.settings.doubt_below) if given.redo else None
        how: dict[str, Any] = {
            "drop": given.drop,
            "retry_failed": given.retry_failed,
            "prune": given.prune,
            "with_approved": is_scored,
        }
        return RunOptions(given.keep_going, given.window, on_progress, given.update, redo, **how)


def sort_arguments(arguments: dict[str, Any], turns: list[dict[str, str]] | None = None) -> Call:
    """Raises `SetupError` for a wrong one. `turns` are examples that have been read before."""
    given = {name: value for name, value in arguments.items() if value is not None}
    options, where = CallOptions.take(given), take_options(Where, given)
    _check(options)
    if path := given.pop("system_file", None):
        if "system" in given:
            raise SetupError("give --system or --system-file, not both")
        given["system"] = read_text(Path(path))
    match given.get("messages"):
        # The messages come before each row's own. Without a prompt, the last may be the prompt.
        case [*first, {"role": "user", "content": str(last)}] if (
            given.get("prompt", PROMPT) == PROMPT
        ):
            given |= {"prompt": last, "messages": first} if columns_of(last) else {}
    added = Checked.names(given.pop("check", []), "check")
    kept = [] if "" in added else Checked.names(given.get("checks", []), "checks")
    given["checks"] = list(dict.fromkeys(filter(None, map(str.strip, [*kept, *added]))))
    if "where" in given:
        given["only"] = given.pop("where") or None
    if "classes" in given:
        with at("classes"):
            given["classes"] = classes_from(given["classes"])
    if are_turns(given.get("examples")):
        turns = given.pop("examples")
    scoring = given.pop("scoring", {})
    examples, named = given.pop("examples", None), given.pop("schema", None)
    schema = None if named is None else read_schema(named)
    is_class = isinstance(schema, type)
    if schema is not None:
        given["json_schema"] = schema_of(schema) if isinstance(schema, type) else schema
    own = {
        name: given.pop(name) for name in RunSettings.model_fields.keys() - DERIVED if name in given
    }
    settings = RunSettings.take(own).with_job(given)
    if settings.retries is not None and not is_class:
        raise SetupError("--retries needs a pydantic class as --schema")
    validators = schema if isinstance(schema, type) and settings.retries is not None else None
    more: dict[str, Any] = {
        "explode": settings.explode or None,
        "key": list(filter(str.strip, settings.key)),
        "examples": turns or [],
    }
    more["validators"] = validators and (named if isinstance(named, str) else _name_of(validators))
    plan = plan_for(settings := settings.model_copy(update=more), validators)
    with at("scoring"):
        plan.scoring = rules_from(scoring, plan.job.json_schema)
    settings = settings.model_copy(update={"scoring": plan.scoring})
    if examples is not None:
        from mlxq_bulk.plans.examples import read_examples

        turns = read_examples(as_frame(examples), settings.prompt, plan.job)
        plan = plan_for(settings := settings.model_copy(update={"examples": turns}), validators)
    if settings.vision and (flag := "cite" if plan.job.cite else plan.long_texts.cuts and "long"):
        raise SetupError(f"--{flag} needs a document's text, so it cannot go with --vision")
    return Call(settings, options, plan, settings.read_options(plan.long_texts.cuts), where)


DERIVED = {"job", "examples", "input", "validators", "where", "signatures"}
"""These settings follow from other arguments."""


def with_recipe(options: dict[str, Any]) -> dict[str, Any]:
    """Return a call's arguments with those of its `recipe`, if it has one. Its own come first."""
    given = {name: value for name, value in options.items() if value is not None}
    if (named := given.pop("recipe", None)) is None:
        return given
    file = RecipeFile(named)
    keys = {n: value for n, value in file.recipe.as_data().items() if n not in ("name", "version")}
    if file.schema_class and (keys.get("retries"), given.get("retries")) != (None, None):
        keys["schema"] = file.schema_class
    for own, other in (("system_file", "system"), ("json_schema", "schema")):
        if own in given:
            keys.pop(other, None)
    if file.recipe.chunk_tokens and "long" not in given:
        keys.setdefault("long", "split")
    return keys | given


def _check(options: CallOptions) -> None:
    if options.redo and options.retry_failed:
        raise SetupError("give --redo or --retry-failed, not both; --redo failed is a condition")
    if options.sample and options.redo:
        raise SetupError("--sample cannot go with --redo")
    if options.seed is not None and not options.sample:
        raise SetupError("--random needs --sample N")
    if not (options.compare is None or isinstance(options.compare, str | os.PathLike)):
        raise SetupError("compare must be the path of an earlier run's output")


def _name_of(kind: type[BaseModel]) -> str | None:
    """Return how `--schema` would name a class, if another process could import it."""
    is_importable = kind.__module__ != "__main__" and kind.__qualname__ == kind.__name__
    return f"{kind.__module__}:{kind.__name__}" if is_importable else None


def to_store(call: Call, source: Any, output: Path) -> RunSettings:
    """Return the settings with all that `mlxq update` needs to repeat the call from any folder."""
    paths = (
        [] if library_of(source) else [source] if isinstance(source, str | os.PathLike) else source
    )
    is_lasting = all(str(p) != "-" and not (Path(p).exists() and _is_pipe(Path(p))) for p in paths)
    where = {
        name: value for name, value in asdict(call.where).items() if value and name != "keep_loaded"
    }
    if not call.where.is_remote:
        where = read_settings().model_dump(include={"model", "adapter"}, exclude_none=True) | where
    for name in where.keys() & {"model", "adapter", "celery_config"}:
        where[name] = (
            as_stored(where[name], output)
            if Path(where[name]).expanduser().exists()
            else where[name]
        )
    for name in where.keys() & {"redis", "result_backend"}:
        where[name] = None if _may_hold_a_password(where[name]) else where[name]
    module, _, name = (validators := call.settings.validators or "").rpartition(":")
    validators = f"{as_stored(module, output)}:{name}" if module.endswith(".py") else validators
    stored = {
        "input": [as_stored(each, output) for each in paths] * is_lasting,
        "where": where,
        "validators": validators or None,
    }
    return signed(call.settings.model_copy(update=stored), output)


def _is_pipe(path: Path) -> bool:
    return not (path.is_file() or path.is_dir())


def _may_hold_a_password(url: str) -> bool:
    return "@" in url or "password" in url.lower()
