"""From flags and `MLXQ_*` variables to an engine's options."""

import dataclasses
from typing import TYPE_CHECKING, Any

from mlxq.settings import Settings
from mlxq_api.cli.extras import require

if TYPE_CHECKING:
    from mlxq_worker.engine.options import Options


def engine_options(settings: Settings, **switches: Any) -> "Options":
    require("worker")
    from mlxq_worker.engine.options import Options

    shared = {field.name for field in dataclasses.fields(Options)}
    return Options(**settings.model_dump(include=shared), **switches)
