"""Deployment settings, from `MLXQ_*` variables. A flag overrides its variable."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from mlxq.errors import JobError, SetupError

RESULT_SECONDS = 7 * 24 * 3600
"""How long a result is kept by default. A revoke is kept for at least this long."""
MAX_JOB_BYTES = 16 << 20
"""The limit on a job's arguments as JSON. A million tokens of text take about a quarter of it."""


def require_small(job_bytes: int) -> None:
    if job_bytes > MAX_JOB_BYTES:
        message = f"the job is {job_bytes / 2**20:.1f} MiB; the limit is {MAX_JOB_BYTES >> 20} MiB"
        raise JobError("too_large", message)


def _joined(names: Any) -> Any:
    """A repeated flag gives a list, and a variable has its items between commas."""
    return ",".join(names) if isinstance(names, list) else names


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="MLXQ_", env_ignore_empty=True, allow_inf_nan=False
    )

    redis_url: str | None = None
    result_backend: str | None = None
    result_expires: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    celery_config: str | None = None

    model: str | None = None
    models: list[str] = []
    """Several models, which a worker loads on demand. Its variable holds a JSON list."""
    turn: Annotated[float, Field(gt=0)] = 30
    adapter: str | None = None
    memory: Annotated[ByteSize, Field(gt=0)] | None = None
    name: str | None = None
    alias: Annotated[str, BeforeValidator(_joined)] | None = None
    named_only: bool = False
    show_text: bool = False
    wire_memory: bool = False
    tuning: Path | None = None
    max_batch: PositiveInt | None = None
    step_timeout: Annotated[float, Field(ge=1)] = 300

    drain: Annotated[float, Field(ge=0)] = 10
    lease: Annotated[float, Field(ge=1)] = 15

    cache: Path | None = None
    files: Path | None = None
    api_key: SecretStr | None = None
    log_format: Literal["text", "json"] = "text"

    @property
    def aliases(self) -> list[str]:
        return [name for part in (self.alias or "").split(",") if (name := part.strip())]

    @property
    def stop_seconds(self) -> int:
        """How long a supervisor should let a worker drain and exit before it kills it."""
        return int(self.drain) + 20

    def variables(self) -> dict[str, str]:
        """Return the variables that would give another process the same settings."""
        given = self.model_dump(exclude_unset=True, exclude_none=True, exclude={"api_key"})
        texts = {n: json.dumps(v) if isinstance(v, list) else str(v) for n, v in given.items()}
        return {f"MLXQ_{name.upper()}": text for name, text in texts.items()}


def read_settings(**flags: Any) -> Settings:
    given = {name: value for name, value in flags.items() if value is not None}
    if given.get("redis_url") == "":  # Like an empty variable, it names no server.
        del given["redis_url"]
    if isinstance(given.get("model"), list | tuple):  # A worker's flag can be repeated.
        models = list(dict.fromkeys(given.pop("model")))
        given |= {"model": models[0], "models": models if models[1:] else []} if models else {}
    try:
        return Settings(**given)
    except SettingsError:
        raise SetupError("""MLXQ_MODELS must be a JSON list, such as '["A", "B"]'""") from None
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        where = f"--{name.replace('_', '-')}" if name in given else f"MLXQ_{name.upper()}"
        raise SetupError(f"{where}: {problem['msg']}") from None
