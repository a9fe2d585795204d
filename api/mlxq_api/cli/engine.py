"""From flags and `MLXQ_*` variables to an engine's options."""

from typing import TYPE_CHECKING, Any

from mlxq.settings import Settings
from mlxq_api.cli.extras import require

if TYPE_CHECKING:
    from mlxq_worker.engine.options import Options


def engine_options(settings: Settings, **switches: Any) -> "Options":
    require("worker")
    from mlxq_worker.engine.options import Options

    return Options(**settings.model_dump(exclude={"redis_url"}), **switches)
