"""Moves a run's folder of version 1 into a database. No other code knows that version's files."""

from mlxq_bulk.migration.folder import is_due, model_name, old_lines
from mlxq_bulk.migration.inference import inferred_settings
from mlxq_bulk.migration.run import Command, migrate

__all__ = ["Command", "inferred_settings", "is_due", "migrate", "model_name", "old_lines"]
