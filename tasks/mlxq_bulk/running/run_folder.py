"""The folder `OUTPUT.mlxq`, which holds a run's database."""

import contextlib
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path

from mlxq.errors import GaveUp, SetupError
from mlxq.files import digest_of_file, locked_folder
from mlxq_bulk import migration
from mlxq_bulk.database.database import FILE, Database, folder_of, free_path, writing
from mlxq_bulk.database.view import View
from mlxq_bulk.edits.intake import conflict
from mlxq_bulk.plans.recipes import plan_for
from mlxq_bulk.settings import RunSettings

log = logging.getLogger("mlxq.bulk")


@contextlib.contextmanager
def locked_run(output: Path) -> Iterator[Database]:
    """Open or begin a run, which no other process can run meanwhile.

    A run that has come to nothing, as when its model did not load, leaves nothing behind.
    """
    folder = folder_of(output)
    require_writable(output)
    with locked_folder(folder, f"another run is writing {output}"):
        is_new = not (folder / FILE).exists() and not migration.is_due(output)
        if is_new and any(each.name != "state.new" for each in folder.iterdir()):
            raise SetupError(f"{folder} is in the way; move it, or choose another -o")
        is_empty, is_resumable, existed = is_new, True, output.exists()
        try:
            with contextlib.closing(Database(folder / FILE, creates=True)) as db:
                try:
                    if not (has_begun(db) or migration.is_due(output)) and digest_of_file(output):
                        raise conflict(output)
                    yield db
                except Exception:
                    is_resumable = False
                    raise
                finally:
                    tables = ("answers", "parts", "documents")
                    is_empty = is_new and not any(db.value(f"SELECT 1 FROM {t}") for t in tables)
                    is_empty &= not (is_resumable and output.exists() and has_begun(db))
        finally:
            if is_empty:
                shutil.rmtree(folder)
                if not existed:
                    output.unlink(missing_ok=True)


def require_writable(path: Path) -> None:
    if str(path) == "-" or (path.exists() and not path.is_file()) or not path.parent.is_dir():
        raise SetupError(f"cannot write {path}: it must be a file in a folder that exists")


def no_run(output: Path) -> SetupError:
    if (folder_of(output) / FILE).exists():
        return SetupError(
            f"{output} has no settings of `mlxq extract`. If that command made it, run it again "
            "first. The output of `mlxq batch` or `mlxq embed` cannot be updated this way"
        )
    return SetupError(
        f"{output} is not the output of a run: there is no run in {folder_of(output)}"
    )


def has_begun(db: Database) -> bool:
    return db.state.setup is not None


@contextlib.contextmanager
def viewing(output: Path) -> Iterator[tuple[View, RunSettings]]:
    """Open an extraction's run beside any process that is running it."""
    if migration.is_due(output):
        raise from_an_earlier_release(output)
    if not (settings := stored_settings(output)):
        raise no_run(output)
    with writing(output), contextlib.closing(Database(folder_of(output) / FILE)) as db:
        yield View(db, plan_for(settings)), settings


def from_an_earlier_release(output: Path) -> SetupError:
    return SetupError(
        f"{output} is from a release that did not store a run's settings. Run its `mlxq "
        "extract` command once more, and this command works from then on"
    )


def stored_settings(output: Path) -> RunSettings | None:
    """Return the settings of the extraction that has this output, if it has stored any."""
    if not (path := folder_of(output) / FILE).is_file():
        return None
    with writing(output), contextlib.closing(Database(path, creates=True)) as db:
        return db.state.settings


def is_from_a_release_without_settings(output: Path) -> bool:
    """Such a run may have been migrated already, by a command that was then refused."""
    if not (path := folder_of(output) / FILE).is_file():
        return False
    with writing(output), contextlib.closing(Database(path, creates=True)) as db:
        return db.state.settings is None and db.state.setup is not None


def point_to_other_runs(output: Path, settings: RunSettings) -> None:
    """Before a new run, name any beside it whose corrections it will not have."""
    if folder_of(output).exists() or not output.parent.is_dir():
        return
    for folder in sorted(output.parent.glob("*.mlxq")):
        with contextlib.suppress(SetupError, GaveUp):
            stored = stored_settings(other := folder.with_suffix(""))
            is_alike = (
                stored
                and settings.input
                and (stored.input, stored.job) == (settings.input, settings.job)
            )
            if other.stem == output.stem or is_alike:
                log.warning(
                    "%s has a run of its own, and this new one has none of its answers or "
                    "corrections. To have those, run `mlxq export %s -o %s`.",
                    *(other, other, output),
                )
                return


def start_afresh(db: Database, output: Path) -> None:
    """Forget all but the converted documents. A person's work is set aside in a file."""
    if count := db.value("SELECT count(DISTINCT lasting) FROM decisions"):
        aside = free_path(folder_of(output), "set-aside", ".sqlite")
        db.execute("VACUUM INTO ?", [str(aside)])
        log.warning(
            "Your work on %s row(s) is set aside in %s. To have it back, remove %s, rename that "
            "file to %s, and run `mlxq update %s`.",
            *(f"{count:,}", aside, output, FILE, output),
        )
    with db.holding_still(), db.transaction():
        of_rows = ("places", "rows", "erased")
        of_audits = ("audits", "covered", "sample")
        for table in (*of_rows, *of_audits, "answers", "parts", "exports", "shown", "decisions"):
            db.execute(f"DELETE FROM {table}")
        db.forget_review_index()
        db.save(**dict(type(db.state)()))
