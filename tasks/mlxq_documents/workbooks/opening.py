"""Chooses the library that reads a workbook."""

import zipfile
from collections.abc import Callable
from typing import BinaryIO

from python_calamine import CalamineError, PasswordError

from mlxq.errors import SetupError
from mlxq_documents.workbooks.other_workbooks import calamine_sheets
from mlxq_documents.workbooks.sheets import Sheet
from mlxq_documents.workbooks.xlsx import xlsx_sheets

_USUAL_XLSX = b"schemas.openxmlformats.org/spreadsheetml"


def sheets_of(file: BinaryIO, notice: Callable[[str], None]) -> list[Sheet]:
    if zipfile.is_zipfile(file):
        archive = zipfile.ZipFile(file)
        main = (name for name in archive.namelist() if name.endswith("workbook.xml"))
        if any(_USUAL_XLSX in archive.read(name) for name in main):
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
