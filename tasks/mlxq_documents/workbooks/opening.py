"""Chooses the library that reads a workbook."""

from collections.abc import Callable
from typing import BinaryIO

from python_calamine import CalamineError, PasswordError

from mlxq.errors import SetupError
from mlxq_documents.kinds import kind_of
from mlxq_documents.workbooks.other_workbooks import calamine_sheets
from mlxq_documents.workbooks.sheets import Sheet
from mlxq_documents.workbooks.xlsx import xlsx_sheets


def sheets_of(file: BinaryIO, notice: Callable[[str], None]) -> list[Sheet]:
    if kind_of("", file) == "xlsx":
        return xlsx_sheets(file, notice)
    file.seek(0)
    try:
        return calamine_sheets(file.read())
    except PasswordError:
        raise SetupError("it is encrypted or needs a password; save an unlocked copy") from None
    except CalamineError as error:
        raise SetupError(
            f"it cannot be read as a workbook ({error}); save it as xlsx or CSV"
        ) from None
