"""Deployment settings, from `MLXQ_*` variables. A flag overrides its variable."""

from pydantic import PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from mlxq.errors import SetupError

RESULT_SECONDS = 7 * 24 * 3600
"""How long a result is kept, and with it a revoke."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MLXQ_", env_ignore_empty=True)

    redis_url: str = "redis://localhost:6379/0"
    model: str | None = None
    name: str | None = None
    max_batch: PositiveInt | None = None


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problem = error.errors()[0]
        raise SetupError(f"MLXQ_{str(problem['loc'][0]).upper()}: {problem['msg']}") from None
