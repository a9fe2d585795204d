"""The commands of a bulk run as Python functions. `mlxq` has each of them too."""

from mlxq_api.bulk.extracting import Summary, extract
from mlxq_api.bulk.stored import export, update

__all__ = ["Summary", "export", "extract", "update"]
