"""A recipe as data. docs/reference/recipes.md explains each key."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, ValidationError

from mlxq.errors import JobError, SetupError
from mlxq.job import Job
from mlxq.long.rounds import LongTexts
from mlxq.names import RECIPE_NAME
from mlxq.recipe.checks.verdicts import Checks, Selection
from mlxq.recipe.classes import Classes, classes_from
from mlxq.recipe.fields import invalid, schema_from
from mlxq.recipe.mistakes import Mistake, at
from mlxq.recipe.scoring import Texts, rules_from
from mlxq.recipe.yaml_file import as_json_value

_OF_THE_SENDER = {
    "convert": "a worker runs no command that a recipe names. Convert such files first",
    "retries": "it runs a class's validators, and a worker imports no class. Use `checks`",
    "system_file": "a worker opens no file. Give the text as `system`",
}


class Recipe(BaseModel):
    """A key that is None is not in the recipe, and so has the default of `mlxq extract`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    version: Annotated[int, Field(ge=1, le=1)] = 1
    """The version of this format."""
    name: str | None = None
    model: str | None = None
    adapter: str | None = None

    prompt: str | None = None
    system: str | None = None
    system_file: str | None = None
    fields: Any = Field(default=None, alias="schema")
    classes: Any = None
    checks: Texts | None = None
    scoring: Any = None
    examples: Any = None
    """A file, rows with their answers, or the chat turns that those were read into."""

    choices: list[str] | None = None
    show_schema: bool | None = None
    confidence: bool | None = None
    cite: bool | None = None
    as_printed: bool | None = None
    locale: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    seed: int | None = None
    thinking_budget: int | None = None
    chat_template_kwargs: Annotated[dict[str, Any], BeforeValidator(as_json_value)] | None = None
    retries: int | None = None
    long: str | None = None
    chunk_tokens: int | None = None

    ocr: Literal["always", "never"] | None = None
    vision: bool | None = None
    encoding: str | None = None
    per: Literal["file", "page"] | None = None
    convert: str | None = None
    convert_timeout: PositiveFloat | None = None

    where: str | None = None
    include: Texts | None = None
    format: str | None = None
    delimiter: str | None = None
    header_row: Annotated[int, Field(ge=1)] | None = None
    sheet: str | None = None
    quotes: bool | None = None
    key: Texts | None = None
    append: bool | None = None
    explode: str | None = None
    doubt_below: Annotated[float, Field(ge=0, le=1)] | None = None

    @classmethod
    def parse(cls, given: Any) -> Self:
        """Check a recipe, and give it JSON Schemas. It opens no file. Raises `Mistake`."""
        if not isinstance(given, Mapping):
            raise Mistake((), "a recipe is a mapping of keys, such as `name` and `schema`")
        try:
            recipe = cls.model_validate(dict(given))
        except ValidationError as error:
            raise invalid(error, [f.alias or n for n, f in cls.model_fields.items()]) from None
        with at("schema"):
            schema = None if recipe.fields is None else schema_from(recipe.fields)
        with at("classes"):
            classes = None if recipe.classes is None else classes_from(recipe.classes)
        whole = Classes(schema, classes).whole if classes else schema
        with at("scoring"):
            scoring = None if recipe.scoring is None else rules_from(recipe.scoring, whole)
        recipe = recipe.model_copy(
            update={"fields": schema, "classes": classes, "scoring": scoring}
        )
        recipe._check(whole)  # noqa: SLF001
        return recipe

    def as_data(self) -> dict[str, Any]:
        data: dict[str, Any] = json.loads(self.model_dump_json(by_alias=True, exclude_none=True))
        return data

    def require_portable(self) -> None:
        """Raise `Mistake` unless a worker can run it, which takes data and nothing else."""
        for key, cause in _OF_THE_SENDER.items():
            if getattr(self, key) is not None:
                raise Mistake((key,), cause)
        if self.adapter is not None and not RECIPE_NAME.fullmatch(self.adapter):
            raise Mistake(("adapter",), "it is no folder here, and no name of a pushed adapter")
        if isinstance(self.examples, str):
            raise Mistake(("examples",), "a worker opens no file. Give the rows themselves")
        if self.per == "page":
            raise Mistake(("per",), "a job gives one answer for its whole document")

    def job_fields(self) -> dict[str, Any]:
        """Return the fields that each of its jobs has."""
        names = Job.model_fields.keys() - {"model", "prompt"}
        return {name: value for name, value in self.as_data().items() if name in names}

    def _check(self, schema: dict[str, Any] | None) -> None:
        if self.name is not None and not RECIPE_NAME.fullmatch(self.name):
            raise Mistake(("name",), "use up to 128 letters, digits, dots, dashes and underscores")
        rows = self.examples
        is_rows = isinstance(rows, list) and all(isinstance(each, dict) for each in rows)
        if not (rows is None or isinstance(rows, str) or is_rows):
            raise Mistake(("examples",), "give a file, or a list of rows with their answers")
        try:
            fields = self.job_fields() | {"prompt": "a row", "json_schema": schema}
            job = Job.parse(fields, {"json_schema": "schema"})
            LongTexts(self.long or "split", self.chunk_tokens).check(job)
        except JobError as error:
            key = error.field or ""
            raise Mistake((key,), error.message.removeprefix(f"{key}: ")) from None
        with at("encoding"):
            try:
                "".encode(self.encoding or "utf-8")
            except (LookupError, ValueError):
                raise SetupError("it is no encoding; try utf-8 or cp1252") from None
        if self.vision and (self.cite or self.ocr or self.long in ("split", "truncate")):
            raise Mistake(("vision",), "it cannot go with `cite`, `ocr` or `long`, which need text")
        Checks(self.checks or (), schema)
        if self.where is not None:
            Selection(self.where)
