"""What a run asks of its output."""

from pathlib import Path

from mlxq_bulk.database.database import Database
from mlxq_bulk.database.view import View
from mlxq_bulk.settings import RunSettings
from mlxq_bulk.tally import Tally


class Output:
    """This one writes nothing, for a call that returns its answers."""

    is_the_record = False
    """Whether to remove the file is to start afresh, even with the same settings."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.makes_backups = True
        """If not, an edited file is copied only if the next one cannot keep all that it has."""

    def was_removed(self, db: Database) -> bool:
        """Return whether the run has written the file, and it is no longer there."""
        return False

    def check(self, rows: int, columns: list[str]) -> None:
        """Raise `SetupError` if the file cannot hold so many rows and these columns."""

    def open(self, view: View, settings: RunSettings | None) -> None:
        """Take in any edits, before the run changes. Raises `SetupError` for another's file."""
        self._view = view

    def begin(self) -> None:
        """The rows are about to run."""

    def advance(self, places: range) -> None:
        """Rows within these places have been given answers."""

    def take_back(self) -> None:
        """The answers since `begin` have been forgotten."""

    def finish(self) -> Tally:
        """Write the file if every row has an answer, and return the run's counts."""
        return self._view.tally()
