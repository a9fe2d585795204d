"""Reads a file of known answers for documents, which have no column to hold them."""

import contextlib
import json
import unicodedata
from typing import Any

from mlxq.bulk.fields import Field
from mlxq.bulk.inputs import open_source
from mlxq.bulk.rows import ReadOptions, as_text, folded
from mlxq.errors import SetupError

Answers = dict[tuple[str, str], dict[str, Any]]


def answers_by_file(paths: list[str], fields: list[Field]) -> Answers:
    """Return each answer by its file and its page. A list may have a row for each item."""
    answers: Answers = {}
    lists = [folded(each.name) for each in fields if each.kind is list]
    for path in paths:
        with open_source(path, ReadOptions(("file",))) as source:
            rows = list(source.rows())
        for row in rows:
            cells = {folded(name): v for name, v in row.cells.items() if as_text(v).strip()}
            if row.problem or "file" not in cells:
                raise SetupError(
                    f"--gold: {path}, {row.place}: {row.problem or 'it names no file'}"
                )
            key = composed(as_text(cells["file"]).strip()), as_text(cells.get("page"))
            whole = (decoded(cells.get(name)) for name in ("gold", "answer", "output"))
            answer = answers.setdefault(key, {})
            answer |= next((each for each in whole if isinstance(each, dict)), cells)
            for name in lists:
                own = [column for column in cells if column.startswith(f"{name}.")]
                keys = [each for each in own if not each.endswith(("_source", "_confidence"))]
                if item := {each.removeprefix(f"{name}."): cells[each] for each in keys}:
                    answer.setdefault(name, []).append(item)
    return answers


def composed(name: str) -> str:
    """A Mac stores a file's accents apart from their letters, and a keyboard does not."""
    return unicodedata.normalize("NFC", name)


def decoded(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value
