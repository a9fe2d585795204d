"""Ends a value when the model tries to, although the token that it prefers cannot follow.

A model that writes `10,` where only `}` may come has finished its number. The mask removes the
comma, and the best token that is left may well be another digit.
"""

import re

from mlxq_worker.engine.grammar.cursor import Cursor
from mlxq_worker.engine.grammar.lookahead import Lookahead

_ENDS_TEXT = {
    "choices": re.compile(rb"\s*[.,;:!?\"*)]|\s*\n| \w"),
    # Under a pattern, a comma or a bare space may be a separator that the model can do without.
    "regex": re.compile(rb"[.!?\"*)]|\s*\n| [A-Za-z]"),
}
TEXT_FIELDS = frozenset(_ENDS_TEXT)


def ends_text(field: str, wish: bytes, ahead: Lookahead) -> bool:
    """Return whether a piece that cannot follow a whole answer shows that the answer is over."""
    is_other_case = ahead.accepts(wish.lower()) or ahead.accepts(wish.upper())
    return bool(_ENDS_TEXT[field].match(wish)) and not is_other_case


def rest_of_string(wish: bytes, chosen: bytes, cursor: Cursor, ahead: Lookahead) -> bytes:
    """Return the text to go on with, in place of a piece that cannot follow within a string."""
    fitting = ahead.accepted_part(wish)
    starts = (fitting[:size] for size in range(1, len(fitting) + 1))
    if closed := next((start for start in starts if not cursor.after(start).is_in_string), None):
        if chosen.startswith(closed):
            return chosen
        with ahead.after(closed):  # A tokenizer joins a quote to the mark that follows it.
            return closed + ahead.forced().encode()[:1]
    # The piece is too long for the string. Cut it, or the model would take a shorter word instead.
    is_cut = fitting and cursor.last != b'"' and ahead.accepts(fitting + b'"')
    return fitting if is_cut and (fitting.strip() or not ahead.accepts(fitting + b"a")) else chosen
