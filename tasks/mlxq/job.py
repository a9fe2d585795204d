"""A job: everything that a producer can ask of one generation, embedding or extraction."""

import difflib
import itertools
import json
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from mlxq.errors import JobError
from mlxq.images import MAX_IMAGES
from mlxq.messages import (
    DataUrl,
    DocumentUrl,
    File,
    Filename,
    FilledString,
    Function,
    ImagePart,
    ImageUrl,
    Message,
    Strict,
    String,
    Tool,
)
from mlxq.names import MAX_TENANT_LENGTH, RECIPE_NAME
from mlxq.settings import require_small
from mlxq.tasks import EMBED, EMBEDDING, EXTRACT, GENERATE, Task

PRIVATE_FIELDS = {"split", "shown_schema", "check", "refused", "stored_document"}
"""Only mlxq itself sets these."""
CONSTRAINTS = ("json_schema", "regex", "choices", "grammar")

MAX_ITEMS = {"messages": 10_000, "stop": 256, "tools": 256, "images": MAX_IMAGES, "input": 2048}
MAX_STOP_LENGTH = 1000
MAX_FILES = 16
MIN_PART_TOKENS = 32

Tenant = Annotated[str, Field(min_length=1, max_length=MAX_TENANT_LENGTH)]
AdapterName = Annotated[FilledString, Field(max_length=4096)]
TokenId = Annotated[int, Field(ge=0, strict=False)]  # JSON turns a dict's keys into strings.


def as_list(value: Any) -> Any:
    """Let one string stand for a list of strings."""
    return [value] if isinstance(value, str) else value


def _known_locale(name: str) -> str:
    from mlxq.values.locales import locale_of

    locale_of(name)
    return name


class _Conflict(ValueError):
    """Fields that are wrong together. The first is the one to change."""

    def __init__(self, template: str, *fields: str) -> None:
        super().__init__(template.format(*fields))
        self.template, self.fields = template, fields


class Split(Strict):
    """Marks the stretch of a job's source text that may be cut into parts if it does not fit."""

    start: int = Field(ge=0)
    end: int = Field(ge=0)
    tokens: int | None = Field(default=None, ge=MIN_PART_TOKENS)
    """The most tokens of the text in one part. By default it is what the context holds."""
    truncates: bool = False


class _TaskFields(Strict):
    task: ClassVar[Task]

    @classmethod
    def parse(cls, fields: Mapping[str, Any], names: Mapping[str, str] | None = None) -> Self:
        """Build a job, or raise a `JobError` that calls each wrong field as `names` spells it."""
        check_sizes(fields)
        try:
            return cls.model_validate(dict(fields))
        except ValidationError as error:
            raise refusal_of(error, names, cls.model_fields) from None

    def fields(self) -> dict[str, Any]:
        """Return the task's keyword arguments, without the fields that have their defaults."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def require_sendable(self) -> None:
        """Raise `JobError` for a job that a worker would refuse for its size."""
        require_small(len(json.dumps(self.fields())))

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {k: v for k, v in fields.items() if v is not None or k not in cls.model_fields}


class Job(_TaskFields):
    """The keyword arguments of the task `mlxq.generate`."""

    task = GENERATE

    prompt: String | None = None
    """The user's message. Give this or `messages`."""
    system: String | None = None
    """The system message. If the chat template has no place for one, it goes before the first
    message.
    """
    messages: Annotated[list[Message], Field(min_length=1)] | None = None
    """A conversation, as a list of `{role, content}` with the roles `system`, `user`, `assistant`
    and `tool`. A content may be a list of `text`, `image_url` and `file` parts. Several leading
    system messages are merged. A message's `name` goes before its content, as in `Ada: hello`, but
    an assistant's does so only if several have names.
    """
    images: list[DataUrl] = []
    """Images, as `data:` URLs. They go at the start of the last user message."""
    raw: bool = False
    """Tokenize `prompt` as `mlx_lm.generate` does, with no chat template."""
    chat_template_kwargs: dict[str, JsonValue] = {}
    """Variables for the chat template, such as `{"enable_thinking": false}`."""

    max_tokens: int = Field(default=2048, ge=1)
    """The most tokens for the thinking, its markers and the answer together. The end of the model's
    context is another ceiling.
    """
    thinking_budget: int | None = Field(default=None, ge=0)
    """The most tokens of thinking. With 0, the model does not think."""
    stop: Annotated[list[FilledString], BeforeValidator(as_list)] = []
    """A string, or a list of them. The answer ends before the first match. It cannot go with a
    constraint. Beside tools, it ends only the text before a call.
    """

    temperature: float = Field(default=0.0, ge=0, le=100)
    """How freely the model samples. With 0, it always takes the likeliest token."""
    top_p: float = Field(default=1.0, ge=0, le=1)
    """Sample from the likeliest tokens that add up to this probability. With 0, only the best is
    kept. After the temperature, `top_k`, `top_p` and `min_p` apply in that order, and tokens that
    tie at the edge all stay.
    """
    top_k: int = Field(default=0, ge=0)
    """Sample from this many of the likeliest tokens. With 0, there is no such limit."""
    min_p: float = Field(default=0.0, ge=0, le=1)
    """Sample only from the tokens that have this share of the best one's probability."""
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    """The seed of the job's own random numbers, which the rest of the batch does not affect.
    Without it, each job gets a random seed.
    """
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] = {}
    """Numbers from -100 to 100 to add to the logits of some tokens, as in `{"2": -100}`."""
    repetition_penalty: float = Field(default=1.0, ge=0.01, le=100)
    """For each token in the prompt or the output, this divides a positive logit and multiplies a
    negative one.
    """
    presence_penalty: float = Field(default=0.0, ge=-100, le=100)
    """This is subtracted once from the logit of each token that has been generated."""
    frequency_penalty: float = Field(default=0.0, ge=-100, le=100)
    """This is subtracted from a token's logit for each time that it has been generated."""
    logprobs: int | None = Field(default=None, ge=0, le=20)
    """Report each token's log-probability, with this many alternatives."""

    json_schema: dict[str, JsonValue] | None = None
    """A JSON Schema that the answer must fit. A job has at most one constraint: this, `regex`,
    `choices` or `grammar`.
    """
    regex: FilledString | None = None
    """A pattern that the whole answer must match. A dot matches a line break too."""
    choices: Annotated[list[FilledString], Field(min_length=1)] | None = None
    """The answer must be one of these strings."""
    grammar: FilledString | None = None
    """A grammar that the answer must follow, in xgrammar's EBNF. It starts at `root`."""
    show_schema: bool = True
    """Show the model the schema or the choices, in the system message. This is never done under
    `raw`.
    """

    on_error: Literal["raise", "return"] = "raise"
    """With `"return"`, a failure comes back as a result that has an `error`. A revoke still raises.
    """
    model: FilledString | None = None
    """A worker's name or alias. Without it, the default model answers. Another worker forwards the
    job to `mlxq.<name>`, or fails it if no worker of that name has run in the last 7 days.
    """
    tenant: Tenant | None = None
    """The customer whose job this is. Tenants take turns, and share no cache."""
    user: Tenant | None = None
    """The users of one tenant take turns."""
    shared_system: bool = False
    """Let all tenants share the work on this job's system message."""
    adapter: AdapterName | None = None
    """The name or the digest of an adapter that was pushed."""
    metadata: Any = None
    """Any JSON value. It comes back untouched in the result."""

    confidence: bool = False
    """Give a probability for each field. It needs `json_schema` or `choices`."""
    cite: bool = False
    """Say where the prompt holds each value. It needs `json_schema` or `choices`."""
    as_printed: bool | None = None
    """Read numbers, dates and times as the text prints them. It is on by default for a job with
    `json_schema` and no tools.
    """
    locale: Annotated[str, Field(max_length=64), AfterValidator(_known_locale)] | None = None
    """The locale in which to read `03/04/21` and `1.250`, such as `de_DE`, if the text does not
    show that itself.
    """
    stream: bool = False
    """Write the text to the job's stream as it comes."""
    tools: list[Tool] = []
    """Function tools that the model may call, in OpenAI's format."""
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    """`"none"`, `"auto"`, `"required"`, or the one function that the model must call."""
    parallel_tool_calls: bool = True
    """Let one answer have several calls."""

    split: Split | None = None
    shown_schema: dict[str, JsonValue] | None = None
    """The schema that the prompt shows, if that is not the one which binds the answer."""
    check: FilledString | None = None
    """An answer to validate against `json_schema`, in place of generating one.

    mlxq.long sets these three fields, because a producer has no tokenizer and no validator.
    """
    refused: int = Field(default=0, ge=0, le=MAX_ITEMS["messages"])
    """So many of the last user messages only refuse an earlier answer. `retries` sets it."""

    @property
    def conversation(self) -> list[Message]:
        """The messages or the prompt, with `images` at the start of the last user message."""
        messages = list(self.messages or [Message(role="user", content=self.prompt or "")])
        if self.images:
            last = max(at for at, each in enumerate(messages) if each.role == "user")
            shown = [ImagePart(type="image_url", image_url=ImageUrl(url=u)) for u in self.images]
            parts = [*shown, *messages[last].parts]
            messages[last] = messages[last].model_copy(update={"content": parts})
        return messages

    @property
    def shown_images(self) -> list[ImageUrl]:
        """Every image of the job, in the order in which the model sees them."""
        has_any = self.images or any(isinstance(m.content, list) for m in self.messages or ())
        return [image for each in self.conversation for image in each.images] if has_any else []

    @property
    def files(self) -> list[File]:
        return [file for each in self.messages or () for file in each.files]

    @property
    def shared_messages(self) -> list[Message]:
        """The messages that all tenants share under `shared_system`."""
        return list(itertools.takewhile(lambda each: each.role == "system", self.conversation))

    @property
    def callable_tools(self) -> list[Function]:
        functions = [tool.function for tool in self.tools]
        if isinstance(self.tool_choice, Tool):
            return [each for each in functions if each.name == self.tool_choice.function.name]
        return [] if self.tool_choice == "none" else functions

    @property
    def is_greedy(self) -> bool:
        return self.temperature == 0 or self.top_k == 1 or self.top_p == 0 or self.min_p == 1

    @property
    def reads_as_printed(self) -> bool:
        """Whether its dates and amounts are copied and converted, as they are by default."""
        is_possible = self.json_schema is not None and not self.callable_tools
        return is_possible and self.as_printed is not False

    @property
    def source_text(self) -> str:
        """The text that citations point into: the prompt, or else the last user message."""
        said = (each.text for each in reversed(self.messages or []) if each.role == "user")
        return self.prompt or next(itertools.islice(said, self.refused, None), None) or ""

    @property
    def earlier_text(self) -> str:
        """The system message and the other messages that are not the assistant's."""
        source = self.source_text
        said = (each.text for each in self.messages or () if each.role != "assistant")
        return "\n".join(filter(None, [self.system, *(each for each in said if each != source)]))

    def checking(self, answer: Any) -> "Job":
        """Return the job that validates an answer against this one's schema, for its caller."""
        of_the_caller = {"model", "adapter", "tenant", "user", "shared_system"}
        own = self.model_dump(include={"json_schema", *of_the_caller})
        text = json.dumps(answer, ensure_ascii=False)
        return Job(prompt="check", check=text, on_error="return", **own)

    def with_source_text(self, text: str, **changes: Any) -> Self:
        if self.messages is None:
            return self.model_copy(update={"prompt": text, **changes})
        messages = list(self.messages)
        last = max(at for at, each in enumerate(messages) if each.role == "user")
        messages[last] = messages[last].model_copy(update={"content": text})
        return self.model_copy(update={"messages": messages, **changes})

    @property
    def constraint(self) -> str | None:
        """The name of the field that binds the answer, if one does."""
        return next((name for name in CONSTRAINTS if getattr(self, name) is not None), None)

    @model_validator(mode="after")
    def _has_one_prompt(self) -> Self:
        if self.messages is None:
            if self.prompt is None:
                raise _Conflict("the job needs a {} or {}", "prompt", "messages")
            if not self.prompt.strip():
                raise _Conflict("{} is empty", "prompt")
        elif self.prompt is not None:
            raise _Conflict("give {} or {}, not both", "prompt", "messages")
        elif not any(each.text.strip() or each.images or each.files for each in self.messages):
            raise _Conflict("{} are all empty", "messages")
        elif self.system is not None and self.messages[0].role == "system":
            raise _Conflict("give {} or a system message in {}, not both", "system", "messages")
        if self.raw and (self.messages or self.system is not None or self.chat_template_kwargs):
            others = "no system, messages or chat_template_kwargs"
            raise _Conflict(
                f"{{}} uses no chat template, so it takes prompt alone: {others}", "raw"
            )
        return self

    @model_validator(mode="after")
    def _can_show_its_images(self) -> Self:
        if self.images and not any(
            each.role == "user" for each in self.messages or self.conversation
        ):
            raise _Conflict("{} needs a user's message to go in", "images")
        if (count := len(self.shown_images)) > MAX_IMAGES:
            raise JobError("too_large", f"the job has {count:,} images; the limit is {MAX_IMAGES}")
        if len(self.files) > MAX_FILES:
            raise JobError("too_large", f"the job has more than the limit of {MAX_FILES} files")
        if count and self.raw:
            raise _Conflict("{} cannot go with {}, which has no chat template", "images", "raw")
        if count and self.split:
            raise _Conflict("a text that goes with {} cannot be split", "images")
        return self

    @model_validator(mode="after")
    def _has_one_constraint(self) -> Self:
        given = [name for name in CONSTRAINTS if getattr(self, name) is not None]
        if len(given) > 1:
            raise _Conflict("give one constraint at most, not {} and {}", *given[:2])
        if given and self.stop:
            raise _Conflict(
                "{} cannot go with {}: it could cut a valid answer short", "stop", *given
            )
        if self.confidence and self.constraint not in ("json_schema", "choices"):
            template = "{} needs json_schema or choices; for other text, use logprobs"
            raise _Conflict(template, "confidence")
        if self.cite and self.constraint not in ("json_schema", "choices"):
            raise _Conflict("{} needs json_schema or choices", "cite")
        return self

    @model_validator(mode="after")
    def _has_what_its_step_needs(self) -> Self:
        if self.split and not self.split.start < self.split.end <= len(self.source_text):
            raise _Conflict("{} must mark a stretch of the prompt", "split")
        if self.check and self.json_schema is None:
            raise _Conflict("{} needs {}", "check", "json_schema")
        return self

    @model_validator(mode="after")
    def _can_call_its_tools(self) -> Self:
        if len({tool.function.name for tool in self.tools}) < len(self.tools):
            raise _Conflict("{}: two have one name", "tools")
        if not self.callable_tools:
            if self.tool_choice not in ("none", "auto"):
                raise _Conflict("{} asks for a tool that is not in {}", "tool_choice", "tools")
            return self
        beside = ("raw", "confidence", "cite", "as_printed", "regex", "choices", "grammar")
        if given := [name for name in beside if getattr(self, name)]:
            raise _Conflict("{} cannot go with {}", given[0], "tools")
        return self


class EmbedJob(_TaskFields):
    """The keyword arguments of the task `mlxq.embed`."""

    task = EMBED
    # Clients and bulk runs ask these of any job.
    is_greedy: ClassVar[bool] = True
    stream: ClassVar[bool] = False
    check: ClassVar[None] = None

    input: Annotated[list[String], Field(min_length=1), BeforeValidator(as_list)]
    """A text, or a list of texts. None may be empty."""
    prompt_name: FilledString | None = None
    """One of the prefixes in the model's `config_sentence_transformers.json`, such as `query`.
    Without it, the model's default applies, if it has one.
    """
    truncate: bool = False
    """Cut an input that is too long for the model. Otherwise the job fails as `context_exceeded`.
    """
    dimensions: int | None = Field(default=None, ge=1)
    """Keep only the first numbers of each vector, and normalise it again if the model normalises.
    Only some models are trained for this.
    """

    on_error: Literal["raise", "return"] = "raise"
    model: FilledString | None = None
    tenant: Tenant | None = None
    user: Tenant | None = None
    metadata: Any = None

    @model_validator(mode="after")
    def _has_text(self) -> Self:
        for place, text in enumerate(self.input):
            if not text.strip():
                raise _Conflict(
                    f"{{}} {place} is empty" if self.input[1:] else "{} is empty", "input"
                )
        return self


def _recipe_or_name(recipe: Any) -> Any:
    name, at, version = recipe.partition("@") if isinstance(recipe, str) else ("", "", "")
    is_name = RECIPE_NAME.fullmatch(name) and (not at or re.fullmatch("[1-9][0-9]{0,8}", version))
    if not (is_name or isinstance(recipe, dict)):
        raise ValueError(
            "give the name of one that was pushed, NAME@VERSION, or its keys as a dict"
        )
    return recipe


class ExtractJob(_TaskFields):
    """The keyword arguments of the task `mlxq.extract`."""

    task = EXTRACT
    is_greedy: ClassVar[bool] = False
    check: ClassVar[None] = None

    recipe: Annotated[JsonValue, AfterValidator(_recipe_or_name)]
    """The name of a pushed recipe, NAME@VERSION, or a dict of a recipe's keys."""
    text: String | None = None
    """The text to read. Give this or `document`."""
    document: DocumentUrl | None = None
    """The document, as a `data:` URL in base64. A worker opens no path and fetches no URL."""
    stored_document: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    """The digest of a document that mlxq's client has put in Redis for this job."""
    filename: Filename | None = None
    """The document's name. Most formats are known by their bytes, and the others by this name's
    suffix or by the URL's media type.
    """
    row: dict[str, JsonValue] = {}
    """Other columns for the recipe's `prompt` and its checks, such as `{"amount": 120}`. The text
    is the column `text`, and the name is `file`.
    """
    adapter: AdapterName | None = None

    stream: bool = True
    """Write the job's progress to its stream."""
    on_error: Literal["raise", "return"] = "raise"
    model: FilledString | None = None
    tenant: Tenant | None = None
    user: Tenant | None = None
    metadata: Any = None

    @property
    def has_document(self) -> bool:
        return bool(self.document or self.stored_document)

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        count = sum(each is not None for each in (self.text, self.document, self.stored_document))
        if count > 1:
            raise _Conflict("give {} or {}, not both", "text", "document")
        if not (count or self.row):
            raise _Conflict("the job needs a {} or a {}", "document", "text")
        if self.text is not None and not self.text.strip():
            raise _Conflict("{} is empty", "text")
        return self


AnyJob = Job | EmbedJob | ExtractJob


def wrong_kind(kind: str, worker: str) -> JobError:
    """Return the error for a job that needs this kind of model, and has reached the other."""
    if kind == EMBEDDING:
        cause = "generates text, and makes no embeddings. Use an embedding model"
    else:
        cause = "makes embeddings, and generates no text. Use a language model"
    return JobError("wrong_model", f"model: {worker} {cause}", "model")


def check_sizes(fields: Mapping[str, Any], limits: Mapping[str, int] = MAX_ITEMS) -> None:
    """Refuse long lists before validation, whose time grows with them."""
    for name, most in limits.items():
        items = fields.get(name)
        if isinstance(items, list) and len(items) > most:
            message = f"{name} has {len(items):,} items; the limit is {most:,}"
            raise JobError("too_large", message, name)
    stops = fields.get("stop")
    for stop in stops if isinstance(stops, list) else [stops]:
        if isinstance(stop, str) and len(stop) > MAX_STOP_LENGTH:
            message = f"a stop string has {len(stop):,} characters; the limit is"
            raise JobError("too_large", f"{message} {MAX_STOP_LENGTH:,}", "stop")


def refusal_of(
    error: ValidationError, names: Mapping[str, str] | None = None, known: Collection[str] = ()
) -> JobError:
    """Return an `invalid_job` error for the first few problems, with the field of the first.

    `names` gives the caller's own spelling of any field, and `known` the fields that an unknown one
    may be a slip for. No value is quoted, as it may be private.
    """
    described = (_describe(problem, names or {}, known) for problem in error.errors()[:5])
    fields, messages = zip(*described, strict=True)
    return JobError("invalid_job", "; ".join(messages), fields[0])


def _describe(
    problem: ErrorDetails, names: Mapping[str, str], known: Collection[str]
) -> tuple[str | None, str]:
    cause = problem.get("ctx", {}).get("error", problem["msg"])
    if isinstance(cause, _Conflict):
        spelled = [names.get(field, field) for field in cause.fields]
        return spelled[0], cause.template.format(*spelled)
    if not problem["loc"]:
        return None, str(cause)
    field, *inner = map(str, problem["loc"][:7])
    place = ".".join([field := names.get(field, field), *inner])
    if problem["type"] == "extra_forbidden":
        near = difflib.get_close_matches(place, () if inner else known, n=1)
        return field, f"unknown field {place!r}" + (f" (did you mean {near[0]!r}?)" if near else "")
    if problem["type"] == "recursion_depth_exceeded":
        return field, f"{field}: nested too deep; the limit is 250 levels"
    return field, f"{place}: {cause}"
