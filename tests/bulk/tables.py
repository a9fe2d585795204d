"""Reads and edits an output table as a person would."""

import csv
import io

import openpyxl


def read(path):
    if path.suffix == ".csv":
        text = path.read_text("utf-8-sig")
        delimiter = max(",;", key=text.partition("\n")[0].count)
        return list(csv.DictReader(io.StringIO(text), delimiter=delimiter))
    header, *rows = openpyxl.load_workbook(path).worksheets[0].values
    truths = {"=TRUE()": True, "=FALSE()": False}  # LibreOffice saves them so.
    rows = ([truths.get(cell, cell) for cell in row] for row in rows)
    return [dict(zip(header, row, strict=True)) for row in rows]


def save(path, rows, **how):
    """Write a new file with these rows. In a workbook, no cell is a formula."""
    names = list({name: None for row in rows for name in row})
    table = [names, *([row.get(name) for name in names] for row in rows)]
    if path.suffix == ".csv":
        with path.open("w", newline="", encoding=how.pop("encoding", "utf-8")) as file:
            csv.writer(file, **how).writerows(table)
        return
    book = openpyxl.Workbook()
    book.active.title = "Extracted"
    for row in table:
        book.active.append(row)
    for cell in (cell for row in book.active.iter_rows() for cell in row if cell.data_type == "f"):
        cell.data_type = "s"
    book.save(path)


def edit(path, changes):
    """Change some cells, and sort the rows the other way round."""
    rows = read(path)
    save(path, [row | changes.get(at, {}) for at, row in enumerate(rows)][::-1])


def without(row, *names):
    return {name: cell for name, cell in row.items() if name not in names}


def column(path, name):
    return [row.get(name) or None for row in read(path)]


def texts(path, name):
    """A column as a CSV and a workbook both have it."""
    return [None if cell is None else str(cell) for cell in column(path, name)]
