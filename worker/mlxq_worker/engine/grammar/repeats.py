"""Keeps a model from writing one key twice, which the grammar of optional keys would admit."""

import itertools
from os.path import commonprefix

from mlxq_worker.engine.grammar.cursor import Cursor
from mlxq_worker.engine.grammar.lookahead import Lookahead

_BYTES = [bytes([byte]) for byte in [*range(0x61, 0xF5), *range(0x20, 0x61)]]
"""Every byte that a key can hold. Small letters come first, as they are the likeliest."""
_EVERYTHING = [b""]


def repeating_pieces(cursor: Cursor, ahead: Lookahead) -> list[bytes]:
    """Return the texts that would commit the model to a key which its object has already."""
    rests = _rests(cursor, ahead)
    dead_ends = _dead_ends(rests, ahead)
    if dead_ends == _EVERYTHING:  # There is no way out, so validation has the last word.
        return []
    return [
        (rest + b": ")[:size]
        for rest in rests
        for end in dead_ends
        if rest.startswith(end)
        for size in range(len(end), len(rest) + 3)
    ]


def closed_if_full(piece: bytes, cursor: Cursor, ahead: Lookahead) -> bytes:
    """Return a piece with a brace for its last comma, if no key is left for its object."""
    if not piece.endswith(b",") or not ahead.accepts(closed := piece[:-1] + b"}"):
        return piece
    with ahead.after(piece):
        is_full = _dead_ends(_rests(cursor.after(piece), ahead), ahead) == _EVERYTHING
    return closed if is_full else piece


def _rests(cursor: Cursor, ahead: Lookahead) -> list[bytes]:
    """Return each text that the grammar accepts here, and that would complete an earlier key."""
    if (written := cursor.key) is None:
        return []
    rests = (key.removeprefix(written) for key in cursor.keys if key.startswith(written))
    return sorted(filter(ahead.accepts, rests))


def _dead_ends(rests: list[bytes], ahead: Lookahead) -> list[bytes]:
    """Return the shortest texts after which the grammar allows nothing but one of `rests`."""
    if not rests or not rests[0]:
        return rests[:1]
    if ahead.accepts(b"\x7f"):  # The model may make up any key.
        return rests
    shared = commonprefix([ahead.forced().encode(), *rests])
    found = {}
    for step, group in itertools.groupby(rests, lambda rest: shared or rest[:1]):
        with ahead.after(step):
            found[step] = _dead_ends([rest.removeprefix(step) for rest in group], ahead)
    others = () if shared else (byte for byte in _BYTES if byte not in found)
    if all(ends == _EVERYTHING for ends in found.values()) and not any(map(ahead.accepts, others)):
        return _EVERYTHING
    return [step + end for step, ends in found.items() for end in ends]
