"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

WHERE = "Where it runs"

Model = Annotated[
    str | None,
    Option(
        help="A Hugging Face id or a folder. Through the queue, a worker's name.",
        rich_help_panel=WHERE,
    ),
]
Redis = Annotated[
    str | None,
    Option(metavar="URL", help="Use the workers on this Redis.", rich_help_panel=WHERE),
]
OwnModel = Annotated[str | None, Option(help="A Hugging Face id or a folder.")]
Name = Annotated[
    str | None,
    Option(help="It also reads the queue mlxq.NAME.", show_default="the model's last part"),
]
Broker = Annotated[
    str | None, Option("--redis", metavar="URL", help="The broker.", show_default="localhost")
]
LogFormat = Annotated[str | None, Option(metavar="text|json", help="How log lines look.")]
Remote = Annotated[
    bool, Option("--remote", help="Use the workers on MLXQ_REDIS_URL.", rich_help_panel=WHERE)
]
ResultBackend = Annotated[
    str | None,
    Option(
        metavar="URL",
        help="The Redis that holds the results.",
        show_default="the broker",
        rich_help_panel=WHERE,
    ),
]
CeleryConfig = Annotated[
    str | None,
    Option(
        metavar="MODULE",
        help="The web app's Celery settings: a module, module:app, or a .py or .json file.",
        rich_help_panel=WHERE,
    ),
]
MaxBatch = Annotated[
    int | None,
    Option(min=1, help="Most jobs in the batch at once.", show_default="from the memory"),
]
Adapter = Annotated[str | None, Option(metavar="FOLDER", help="A LoRA adapter from mlx_lm.lora.")]
Memory = Annotated[
    str | None,
    Option(metavar="SIZE", help="The budget, such as 12GB.", show_default="from the device"),
]
ResultExpires = Annotated[
    int | None,
    Option(metavar="SECONDS", help="How long results stay; 0 is for ever.", show_default="7 days"),
]
Drain = Annotated[
    float | None,
    Option(metavar="SECONDS", help="How long running jobs get after SIGTERM.", show_default="10"),
]
Lease = Annotated[
    float | None,
    Option(metavar="SECONDS", help="How long a silent worker keeps its jobs.", show_default="15"),
]
StepTimeout = Annotated[
    float | None,
    Option(metavar="SECONDS", help="A longer step counts as a hang.", show_default="300"),
]

RUN = "A long run"
RetryFailed = Annotated[
    bool, Option("--retry-failed", help="Run only the failed rows again.", rich_help_panel=RUN)
]
KeepGoing = Annotated[
    bool, Option("--keep-going", help="Even if the first rows all fail.", rich_help_panel=RUN)
]
Window = Annotated[int, Option(min=1, help="Most rows that are out at once.", rich_help_panel=RUN)]

Schema = Annotated[
    str | None,
    Option(
        help="A JSON Schema file, a pydantic module:Class, or 'name, stars:int, kind:pub|cafe'."
    ),
]
Confidence = Annotated[bool, Option("--confidence", help="Give a probability for each field.")]
ShowSchema = Annotated[bool, Option(help="Add the schema or the choices to the system message.")]
System = Annotated[str | None, Option(help="The system message.")]
SystemFile = Annotated[Path | None, Option(help="A file that holds the system message.")]
MaxTokens = Annotated[
    int | None, Option(help="Most tokens, thinking included.", show_default="2048")
]
Temperature = Annotated[float | None, Option(help="0 is greedy.", show_default="0")]
Seed = Annotated[int | None, Option(help="Makes sampling repeatable.")]
ThinkingBudget = Annotated[int | None, Option(help="Most thinking tokens.")]


def system_message(system: str | None, system_file: Path | None) -> str | None:
    from mlxq.errors import SetupError
    from mlxq.files import read_text

    if system is not None and system_file is not None:
        raise SetupError("give --system or --system-file, not both")
    return read_text(system_file) if system_file else system
