"""The settings of an extraction. A run stores them, so that `mlxq update` needs none."""

from collections.abc import Mapping
from numbers import Number
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, ValidationError

from mlxq.errors import SetupError
from mlxq.job import refusal_of
from mlxq.text import folded
from mlxq.validators import MAX_RETRIES
from mlxq_bulk.answer import DOUBT
from mlxq_bulk.rows import ReadOptions
from mlxq_bulk.template import columns_of

PROMPT = "{text}"


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else list(value) if type(value) is tuple else value


Names = Annotated[list[str], BeforeValidator(_listed)]


class Checked(BaseModel):
    """A group of a call's arguments."""

    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", allow_inf_nan=False)

    @staticmethod
    def names(given: Any, argument: str) -> list[str]:
        """Return an argument that is one text or several as a list."""
        if not (isinstance(texts := _listed(given), list) and all(type(t) is str for t in texts)):
            raise SetupError(f"{argument} must be a text, or a list of texts")
        return texts

    @classmethod
    def take(cls, options: dict[str, Any]) -> Self:
        """Remove this group's arguments from a call's. None stands for an argument's default."""
        given = {name: options.pop(name) for name in cls.model_fields if name in options}
        for name, value in given.items():  # A flag may be 0 or 1, and a number NumPy's.
            given[name] = value = (
                value.item() if isinstance(value, Number) and hasattr(value, "item") else value
            )
            if cls.model_fields[name].annotation is bool and value in (0, 1):
                given[name] = bool(value)
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            raise SetupError(refusal_of(error).message) from None


class ReadSettings(Checked):
    """How an input is read. A setting that is None is worked out from the file."""

    prompt: str = PROMPT
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_row: Annotated[int, Field(ge=1)] | None = None
    sheet: str | None = None
    quotes: bool = True
    include: Names | None = None
    per: str | None = None
    convert: str | None = None
    convert_timeout: PositiveFloat | None = None
    vision: bool = False
    ocr: str | None = None

    def read_options(self, is_long: bool = False) -> ReadOptions:
        if not (columns := columns_of(self.prompt)):
            raise SetupError("the prompt names no column; add one as {column}")
        if self.vision and "text" not in map(folded, columns):
            raise SetupError("with --vision, the prompt needs {text} where the pages are to go")
        given = {
            name: getattr(self, name) for name in ReadSettings.model_fields if name != "prompt"
        }
        if self.delimiter in ("tab", "\\t"):
            given["delimiter"] = "\t"
        return ReadOptions(columns, **given, is_long=is_long)


class RunSettings(ReadSettings):
    job: dict[str, Any] = {}
    """The fields of each row's job other than its prompt, such as `json_schema` and `system`."""
    examples: list[dict[str, str]] = []
    """The chat turns that `--examples` was read into."""
    retries: Annotated[int, Field(ge=0, le=MAX_RETRIES)] | None = None
    long: str | None = None
    chunk_tokens: int | None = None
    classes: dict[str, dict[str, Any]] | None = None
    """Each label's `description` and `schema`. The job's own schema has the common fields."""
    only: str | None = None
    """The expression of `--where`."""

    checks: Names = []
    scoring: dict[str, dict[str, Any]] = {}
    explode: str | None = None
    doubt_below: Annotated[float, Field(ge=0, le=1)] = DOUBT
    key: Names = []
    append: bool = False

    input: list[str] = []
    """A path here and below begins with ./ and is as seen from the output's folder."""
    validators: str | None = None
    """The pydantic class that `retries` runs, as `--schema` would name it."""
    where: dict[str, Any] = {}
    """The flags that choose the model, and where it runs. They hold no password."""
    signatures: list[str] = []
    """For the arguments that name code or a server, the proofs that this user gave them."""

    def with_job(self, fields: Mapping[str, Any]) -> Self:
        return self.model_copy(update={"job": {**self.job, **fields}})

    def shown_as(self, other: "RunSettings") -> Self:
        """Return these settings with another's choices of what the output shows, and its proofs."""
        shown = {name: other.job.get(name) for name in ("cite", "locale")}
        choices: dict[str, Any] = {"explode": other.explode, "doubt_below": other.doubt_below}
        choices |= {"checks": other.checks, "scoring": other.scoring}
        choices["signatures"] = sorted({*self.signatures, *other.signatures})
        return self.with_job(shown).model_copy(update=choices)
