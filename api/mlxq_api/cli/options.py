"""The flags that several commands share. Each is declared here once, in one group."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Context, Option

from mlxq.errors import SetupError

Command = TypeVar("Command", bound=Callable[..., None])
Flags = dict[str, tuple[Any, Any]]
"""For each flag, the annotation that Typer reads and the default value."""


def with_flags(*groups: Flags) -> Callable[[Command], Command]:
    """Add groups of flags to a command, which receives them in its `**flags`."""

    def add(command: Command) -> Command:
        own = inspect.signature(command).parameters.values()
        parameters = [each for each in own if each.kind is not each.VAR_KEYWORD]
        for name, (annotation, default) in (flag for group in groups for flag in group.items()):
            kind = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(name, kind, default=default, annotation=annotation))
            command.__annotations__[name] = annotation
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return command

    return add


def flag(kind: Any, help: str, *names: str, default: Any = None, **more: Any) -> tuple[Any, Any]:
    return Annotated[kind | None, Option(*names, help=help, **more)], default


def panel(title: str, flags: Flags) -> Flags:
    """Put flags under a heading of their own in `--help`."""
    for annotation, _ in flags.values():
        annotation.__metadata__[0].rich_help_panel = title
    return flags


def _seconds(help: str, default: str, kind: type = float) -> tuple[Any, Any]:
    return flag(kind, help, metavar="SECONDS", show_default=default)


_APP = {
    "result_backend": flag(
        str,
        "The URL of the Redis that holds the results, or django-db.",
        metavar="URL",
        show_default="the broker",
    ),
    "celery_config": flag(
        str,
        "The web app's Celery settings: a module, module:app, or a .py or .json file.",
        metavar="MODULE",
    ),
}
_WEIGHTS = {
    "adapter": flag(
        str,
        "A LoRA adapter from `mlxq learn` or mlx_lm.lora. With --remote, push it first.",
        metavar="FOLDER",
    ),
    "memory": flag(
        str, "The most memory to use, such as 12GB.", metavar="SIZE", show_default="from the device"
    ),
}
_TUNING = {
    "tuning": flag(
        Path,
        "The folder in which `mlxq tune` stores the batch sizes that it finds.",
        metavar="FOLDER",
        show_default="your settings",
    )
}
_BROKER = flag(
    str,
    "The URL of the Redis that holds the queues.",
    "--redis",
    metavar="URL",
    show_default="localhost",
)

REDIS = panel("Redis", {"redis_url": _BROKER, **_APP})
MODEL = panel(
    "The model",
    {"model": flag(str, "The model, as a Hugging Face id or a folder."), **_WEIGHTS, **_TUNING},
)
FILES = {
    "files": flag(
        Path, "Where the API keeps files and batches.", metavar="FOLDER", show_default="mlxq's own"
    )
}
LOG = panel(
    "Logs and events",
    {
        "log_format": flag(
            str, "Write the log as plain text, or as lines of JSON.", metavar="text|json"
        )
    },
)
BATCH = panel(
    "The model",
    {
        "max_batch": flag(
            int, "The most jobs that run at once.", min=1, show_default="from the memory"
        )
    },
)
_MODELS = {
    "model": flag(
        list[str], "The model, as a Hugging Face id or a folder. Repeat it to serve several."
    ),
    "turn": _seconds("How long a model stays loaded while others wait for its memory.", "30"),
    "wire_memory": flag(
        bool, "On a Mac, keep the caches in RAM, as the weights are.", "--wire-memory"
    ),
}
_NAMES = {
    "name": flag(
        str,
        "The name by which jobs ask for this model. Its queue is mlxq.NAME.",
        show_default="the model's last part",
    ),
    "alias": flag(list[str], "Another name for the model, such as gpt-4o-mini.", metavar="NAME"),
    "named_only": flag(bool, "Run only the jobs that ask for this model by name.", "--named-only"),
}
_TIMES = {
    "result_expires": _seconds(
        "How long Redis keeps a result. With 0, it keeps it for ever.", "7 days", int
    ),
    "drain": _seconds("How long running jobs get to finish when the worker is told to stop.", "10"),
    "lease": _seconds("How long a worker may be silent before its jobs go to another.", "15"),
    "step_timeout": _seconds(
        "How long one forward pass may take before the worker gives up as hung.", "300"
    ),
}
_SHOWN = {
    "show_text": flag(bool, "Show prompts and answers in events and Flower.", "--show-text"),
}
WORKER = MODEL | panel("The model", _MODELS) | BATCH | panel("Which jobs it takes", _NAMES)
WORKER |= panel("Time limits", _TIMES) | LOG | panel("Logs and events", _SHOWN)
"""Every setting of a worker but where its Redis is."""

_NAMED_MODEL = {
    "model": flag(
        str, "The model, as a Hugging Face id or a folder. With --remote, give a worker's name."
    ),
}
WHERE = {
    "redis": flag(
        str, "Send the jobs to the workers on this Redis, and load no model here.", metavar="URL"
    ),
    "remote": flag(
        bool,
        "The same, for the Redis at MLXQ_REDIS_URL or on localhost.",
        "--remote",
        default=False,
    ),
}
WHERE = {**panel("The model", _NAMED_MODEL), **_WEIGHTS, **panel("Redis", WHERE), **_APP}
RUN = {
    "retry_failed": flag(bool, "Run only the failed rows again.", "--retry-failed", default=False),
    "keep_going": flag(bool, "Go on even if the first rows fail.", "--keep-going", default=False),
    "window": flag(int, "The most rows that are in flight at once.", min=1, default=512),
}
RUN = {**panel("A long run", RUN), **BATCH}
READING = {
    "format": flag(
        str, "Read it as csv, jsonl, json, parquet, xlsx (any workbook), lines or document."
    ),
    "encoding": flag(str, "The file's encoding, such as utf-8, cp1252 or mac-roman."),
    "delimiter": flag(str, "The character between cells, or the word tab."),
    "header_row": flag(int, "The header's row, counted from 1.", min=1),
    "sheet": flag(str, "The name of the sheet to read."),
    "quotes": flag(bool, "Whether quotes enclose cells.", default=True),
}
READING = panel("Reading the input", READING)
DOCUMENTS = {
    "include": flag(
        list[str], "Read only the files that match, such as '*.pdf'.", metavar="PATTERN"
    ),
    "per": flag(
        str, "Make a row of each file, or of each page.", metavar="file|page", show_default="file"
    ),
    "ocr": flag(
        str,
        "Read every page by OCR, or no page.",
        metavar="always|never",
        show_default="where needed",
    ),
    "convert": flag(
        str, "A command that prints the text of a file that mlxq cannot read.", metavar="COMMAND"
    ),
    "convert_timeout": flag(
        float,
        "How long it may take to read one page.",
        min=0.1,
        metavar="SECONDS",
        show_default="60",
    ),
}
DOCUMENTS = panel("Documents", DOCUMENTS)
_ASKING = {
    "schema": flag(
        str, "The fields, as 'name, n:int, kind:a|b', a JSON Schema file or a module:Class."
    ),
    "show_schema": flag(
        bool, "Show the model the schema or the choices, in the system message.", default=True
    ),
    "system": flag(str, "The system message, which tells the model what to do."),
    "system_file": flag(Path, "A file that holds the system message."),
}
_VALUES = {
    "confidence": flag(
        bool, "Give a probability for each field.", "--confidence/--no-confidence", default=False
    ),
    "cite": flag(bool, "Say where the text holds each value.", "--cite/--no-cite", default=False),
    "as_printed": flag(
        bool,
        "Read numbers, dates and times as the text prints them.",
        "--as-printed/--no-as-printed",
        show_default="on",
    ),
    "locale": flag(str, "The locale in which to read 03/04/21 and 1.250, such as de_DE or en_US."),
}
_SAMPLING = {
    "max_tokens": flag(
        int, "The most tokens in an answer, including any thinking.", show_default="2048"
    ),
    "temperature": flag(
        float,
        "How freely the model samples. With 0, it always takes the likeliest token.",
        show_default="0",
    ),
    "seed": flag(int, "A number that makes sampling repeatable."),
    "thinking_budget": flag(
        int, "The most tokens of thinking. In `extract`, a model thinks only if you give this."
    ),
    "chat_template_kwargs": flag(
        str,
        "Variables for the chat template, such as '{\"enable_thinking\": true}'.",
        metavar="JSON",
    ),
}
JOB = panel("What to ask", _ASKING) | panel("Values and their sources", _VALUES)
JOB |= panel("Sampling and thinking", _SAMPLING)


def given_flags(context: Context, flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags that were typed, so that a default replaces no recipe's or run's setting."""
    read_job_flags(flags)
    sources = {name: context.get_parameter_source(name) for name in flags}
    typed = {name for name, source in sources.items() if source and source.name != "DEFAULT"}
    return {name: value for name, value in flags.items() if name in typed or name == "system"}


def read_job_flags(flags: dict[str, Any]) -> None:
    """Replace the flags that name a file or hold JSON with the job's fields that they stand for."""
    from mlxq.files import read_text

    if (variables := flags["chat_template_kwargs"]) is not None:
        try:
            flags["chat_template_kwargs"] = json.loads(variables)
        except ValueError as error:
            example = """'{"enable_thinking": true}'"""
            raise SetupError(
                f"--chat-template-kwargs takes JSON, such as {example}: {error}"
            ) from None
    if path := flags.pop("system_file"):
        if flags["system"] is not None:
            raise SetupError("give --system or --system-file, not both")
        flags["system"] = read_text(path)
