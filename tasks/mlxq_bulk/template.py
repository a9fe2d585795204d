"""Fills in a prompt that has `{column}` in it. Any other brace is literal."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from mlxq.text import as_text, folded

_BRACES = re.compile(r"\{([^{}\n]+)\}")
_NAME = re.compile(r"[^\W\d][^\"':,;=|]*(?<! )")
"""Matches a name that is surely meant as a column, and not as an example of JSON or of choices."""
LONGEST_LABEL = 30
"""A passage of a prompt with more characters than this is taken for an instruction."""


class ColumnError(Exception):
    pass


def columns_of(template: str) -> tuple[str, ...]:
    """Return the names that are surely columns or, if there are none, those that may be."""
    names = list(dict.fromkeys(_BRACES.findall(template)))
    return tuple(
        [name for name in names if _NAME.fullmatch(name)] or [n for n in names if '"' not in n]
    )


def fill(template: str, row: Mapping[str, Any]) -> str:
    """Fill the template in one pass, so that braces inside a value stay text."""
    if not (values := values_for(template, row)):
        raise ColumnError(f"the prompt names no column; add one as {{column}}. {_columns(row)}")
    prompt = _BRACES.sub(lambda match: values.get(match[1], match[0]), template)
    return prompt if any(value.strip() for value in values.values()) else ""


def without_late_instructions(template: str, row: Mapping[str, Any]) -> str:
    """Remove each long passage that follows a column. Rows can share only what comes before one."""
    values = values_for(template, row)
    first, *rest = re.split(f"({'|'.join(re.escape(f'{{{name}}}') for name in values)})", template)
    return first + "".join(
        "\n" if index % 2 and len(piece.strip()) > LONGEST_LABEL else piece
        for index, piece in enumerate(rest)
    )


def longest_cell(template: str, row: Mapping[str, Any]) -> tuple[str, int, int]:
    """Return the column that gives the prompt the most text, and that text's span in the prompt."""
    values = values_for(template, row)
    name = max(values, key=lambda each: len(values[each]))
    before = template[: template.index(f"{{{name}}}")]
    start = len(_BRACES.sub(lambda match: values.get(match[1], match[0]), before))
    return str(find_column(name, row)), start, start + len(values[name])


@functools.lru_cache(maxsize=16)
def _names_in(template: str) -> tuple[str, ...]:
    return tuple(_BRACES.findall(template))


def values_for(template: str, row: Mapping[str, Any]) -> dict[str, str]:
    columns = {name: find_column(name, row) for name in _names_in(template)}
    return {name: as_text(row[column]) for name, column in columns.items() if column is not None}


def prompt_cells(template: str, row: Mapping[str, Any]) -> list[str]:
    """Return the texts by which a row's prompt is known. A row that lacks a column has none."""
    try:
        return list(values_for(template, row).values())
    except ColumnError:
        return []


def cells_for(template: str, row: Mapping[str, Any]) -> dict[str, str]:
    """Return the text of each cell that the template takes, by its column's own name."""
    return {str(find_column(name, row)): text for name, text in values_for(template, row).items()}


def find_columns(template: str, columns: list[str]) -> list[str]:
    """Return those of some columns that a template takes."""
    wanted = set(map(folded, _BRACES.findall(template)))
    return [name for name in columns if folded(name) in wanted]


def find_column(name: str, row: Mapping[str, Any]) -> str | None:
    if name in row:
        return name
    alike = [column for column in row if folded(column) == folded(name)]
    if len(alike) == 1:
        return alike[0]
    if alike:
        raise ColumnError(f"{{{name}}} could be any of the columns {', '.join(map(repr, alike))}")
    if _NAME.fullmatch(name):
        raise ColumnError(f"there is no column {name!r}. {_columns(row)}")
    return None


def _columns(row: Mapping[str, Any]) -> str:
    return f"The columns are: {', '.join(list(row)[:50]) or 'none'}"
