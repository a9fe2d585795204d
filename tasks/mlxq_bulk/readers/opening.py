"""Opens a run's input, as one file of rows or as documents."""

import contextlib
import dataclasses
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq.files import opened
from mlxq.frames import library_of
from mlxq_bulk.readers.folder import Folder
from mlxq_bulk.readers.frame import FrameSource
from mlxq_bulk.readers.listing import is_glob, list_files
from mlxq_bulk.readers.source import Source, codec_named
from mlxq_bulk.readers.table_file import TableFile
from mlxq_bulk.rows import ReadOptions
from mlxq_documents.kinds import WORKBOOK_SUFFIXES, Kind, kind_of

FORMATS = ("csv", "jsonl", "json", "parquet", "xlsx", "lines", "document")
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", *WORKBOOK_SUFFIXES)
BY_FRAME = "pass a query's rows to mlxq.extract in Python, as docs/reference/bulk.md shows"

Input = Any
"""A path, several paths, or a frame."""


def name_of(given: Input) -> str:
    return "the frame" if library_of(given) else str(given)


@contextlib.contextmanager
def open_source(given: Input, how: ReadOptions, target: Path | None = None) -> Iterator[Source]:
    """A folder's rows leave out `target`. Standard input (`-`) or a pipe is first copied."""
    if library_of(given):
        yield FrameSource(given, how, is_whole=True)
        return
    names = [os.fspath(given)] if isinstance(given, str | os.PathLike) else list(map(str, given))
    if how.format not in (None, *FORMATS):
        raise SetupError(f"--format must be one of {', '.join(FORMATS)}")
    if not names:
        raise SetupError("there is no input")
    if isinstance(how.include, str):
        how = dataclasses.replace(how, include=[how.include])
    path, name = Path(names[0]), names[0] + " and others" * (len(names) > 1)
    with contextlib.ExitStack() as stack:
        if names == ["-"] or (path.exists() and not (path.is_file() or path.is_dir())):
            name = "standard input" if names == ["-"] else name
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "input")
            pipe = (
                sys.stdin.buffer if names == ["-"] else stack.enter_context(opened(Path(names[0])))
            )
            with path.open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
            names = [str(path)]
        if len(names) == 1 and not (path.expanduser().exists() or is_glob(name)):
            raise SetupError(f"cannot read {name}: No such file or directory")
        kind = _kind(path, how) if len(names) == 1 and path.is_file() else None
        if kind == "database" and not how.convert:
            raise SetupError(
                f"{name} is a database. Export a table as CSV or Parquet, or {BY_FRAME}"
            )
        source: Source
        if kind is None or _is_document(path, kind, how):
            source = Folder(*list_files(names, how.include or (), target), name, how)
        elif how.vision:
            raise SetupError(f"{name} is a table, and --vision is for PDFs, scans and photos")
        elif how.include or how.per or how.convert:
            raise SetupError(
                f"{name} is a table, and --include, --per and --convert are for documents; "
                "give --format document to read it as one"
            )
        else:
            source = TableFile(path, name, how)
        yield stack.enter_context(contextlib.closing(source))


def _kind(path: Path, how: ReadOptions) -> Kind:
    with opened(path) as file:
        return kind_of(path.name, file, how.encoding and codec_named(how.encoding))


def _is_document(path: Path, kind: Kind, how: ReadOptions) -> bool:
    suffix = path.suffix.lower()
    if how.format or suffix in _TABLE_SUFFIXES:
        return how.format == "document"
    if kind == "text":
        return (
            bool(how.per or how.convert)
            or suffix in (".md", ".markdown")
            or (how.is_long and _is_prose(path, how))
        )
    if kind == "gzip" and Path(path.stem).suffix.lower() in _TABLE_SUFFIXES:
        return False  # As one document, all of a table's rows would get one answer.
    return kind not in ("xlsx", "workbook", "parquet") and not (kind == "unknown" and how.encoding)


def _is_prose(path: Path, how: ReadOptions) -> bool:
    """Return whether a text file is not a table with the prompt's columns."""
    try:
        return all(row.problem for row in itertools.islice(TableFile(path, "", how).rows(), 1))
    except SetupError:
        return True
