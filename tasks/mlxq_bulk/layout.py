"""What each column of a table is. A run stores it, to read the table again after any change."""

from pydantic import BaseModel

REPEATED = 2000
"""An input cell of more characters than this stands only in the row of its first item."""


class Layout(BaseModel):
    """It leaves out the input's columns."""

    fields: dict[str, tuple[str, ...]] = {}
    """Each field's column, with the field's path."""
    exploded: tuple[str, ...] | None = None
    item: str | None = None
    """The path of the list whose items have a row each, and the column that numbers them."""
    marks: list[str] = []
    """The run's other columns, such as `error`."""
    notes: dict[str, str] = {}
    """Each column that a person has added, with the name that they gave it."""
