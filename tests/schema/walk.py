"""A schema's grammar over single bytes, with no model."""

import functools
import json
import random

import numpy as np
import xgrammar

from mlxq_worker.engine.grammar import repeats
from mlxq_worker.engine.grammar.cursor import Cursor
from mlxq_worker.engine.grammar.lookahead import Lookahead
from mlxq_worker.engine.grammar.schema.convert import to_ebnf
from mlxq_worker.engine.grammar.schema.document import read_document
from mlxq_worker.engine.grammar.schema.validate import parse_answer

END = 256
CLOSERS = [*b'"]},', END]

_compiler = xgrammar.GrammarCompiler(
    xgrammar.TokenizerInfo([bytes([byte]) for byte in range(END)] + [b""], stop_token_ids=[END])
)


@functools.lru_cache(maxsize=8)
def _compiled(text):
    return _compiler.compile_grammar(to_ebnf(read_document(text)).text)


def matcher(schema):
    return xgrammar.GrammarMatcher(_compiled(json.dumps(schema)))


def admits(schema, value=None, text=None):
    one = matcher(schema)
    return one.accept_string(text or json.dumps(value, ensure_ascii=False)) and one.is_completed()


def walk(schema, seed, most=2000):
    """A random answer, or None if it does not end in time or is not UTF-8."""
    one, chance = matcher(schema), random.Random(seed)
    mask, answer = np.empty((1, 9), np.int32), bytearray()
    cursor, ahead = Cursor(), Lookahead(one, forces_text=True)
    while len(answer) < most:
        one.fill_next_token_bitmask(mask)
        bits = np.unpackbits(mask.view(np.uint8), count=END + 1, bitorder="little")
        allowed = np.flatnonzero(bits).tolist()
        banned = repeats.repeating_pieces(cursor, ahead)
        allowed = [byte for byte in allowed if byte == END or bytes([byte]) not in banned]
        assert allowed, f"a dead end after {bytes(answer)}"
        closers = [byte for byte in CLOSERS if byte in allowed] if chance.random() < 0.35 else []
        plain = [byte for byte in allowed if byte < 128] if chance.random() < 0.97 else []
        byte = chance.choice(closers or plain or allowed)
        if byte == END:
            text = answer.decode(errors="replace")
            return text if text.encode() == answer else None
        (byte,) = piece = repeats.closed_if_full(bytes([byte]), cursor, ahead)
        assert one.accept_token(byte)
        cursor = cursor.after(piece)
        answer.append(byte)
    return None


def assert_is_valid(schema, text):
    parse_answer(json.dumps(schema), text)
