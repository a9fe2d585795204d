"""Fills a step: with the scheduler's shares, with drafts, and with tokens that are not read yet."""

from dataclasses import dataclass, field

import mlx.core as mx

from mlxq_worker.engine.cache.chunks import Caches, Chunk
from mlxq_worker.engine.drafts import Drafts
from mlxq_worker.engine.limits import Limits, Room
from mlxq_worker.engine.output.generation import NextToken
from mlxq_worker.engine.sampler import Samples
from mlxq_worker.engine.scheduler import MAX_DECODE_TOKENS, Scheduler
from mlxq_worker.engine.sequence import Sequence, Status

LEAST_GAIN = 1.02
"""Some sequences sit out a step only if the others' rows then run so much faster."""
LEAST_CHANCE_TO_WAIT = 0.5
"""Drafting needs the last token. For a guess this likely, that is worth a pause of the device."""


@dataclass
class Part:
    """One sequence's part in a step."""

    sequence: Sequence
    chunk: Chunk
    known: int
    """How many of the chunk's tokens are the sequence's own, and no guesses."""
    rows: list[Sequence]
    """The state from which each row samples: the sequence, and then a copy after each guess."""
    first_row: int = 0
    is_void: bool = False


@dataclass
class Step:
    parts: list[Part] = field(default_factory=list)
    rows: list[Sequence] = field(default_factory=list)
    nbytes: int = 0
    samples: Samples | None = None
    end: mx.array | None = None
    """A step that samples nothing is over once this array has been computed."""
    _tokens: list[NextToken | None] | None = None

    def add(self, part: Part) -> None:
        part.first_row = len(self.rows)
        self.parts.append(part)
        self.rows += part.rows

    @property
    def live(self) -> list[Part]:
        """The parts that still count. A sequence may stop or lose its cache while its step runs."""
        return [p for p in self.parts if p.sequence.status is Status.RUNNING and not p.is_void]

    def read(self) -> list[NextToken | None]:
        """Wait for the device, and return the token of each row."""
        if self._tokens is None:
            if self.samples is None:
                mx.eval(self.end)
            self._tokens = self.samples.read() if self.samples else []
        return self._tokens


class Planner:
    def __init__(self, scheduler: Scheduler, caches: Caches, limits: Limits) -> None:
        self._scheduler = scheduler
        self._rewinds = caches.rewinds
        self._fixed_rows = limits.fixed_rows
        self._reading_rows = limits.reading_rows
        self._tile_rows = limits.tile_rows
        self._short_steps = 0  # How many steps have left a sequence out
        self._overlaps = limits.overlaps and caches.takes_guesses
        self.drafts = Drafts(limits.draft_tokens if caches.takes_guesses else 0)

    def plan(self, ready: list[Sequence], unread: Step | None) -> Step:
        """Plan the next step. The `unread` one is still running, and its memory is still in use."""
        room = self._scheduler.room()
        room.nbytes -= unread.nbytes if unread else 0
        parts = self._following(unread, room) if unread else []
        parts += self._shared_out(ready, room, len(parts))
        step = Step(nbytes=room.taken_bytes)
        for part in self._in_whole_tiles(parts):
            step.add(part)
        return step

    def may_overlap(self) -> bool:
        """While a sequence runs in isolation, an error has to belong to one step."""
        return self._overlaps and not any(s.is_isolated for s in self._scheduler.sequences.values())

    def can_run_ahead(self, step: Step) -> bool:
        """Return whether to start the next step before this one is read.

        A sequence under a grammar needs its token first, and would miss that step. That costs
        nothing only if other sequences fill the step.
        """
        scheduler = self._scheduler
        if 2 * step.nbytes > scheduler.room().nbytes:
            return False
        return scheduler.backlog() >= scheduler.size.tokens or all(
            _can_follow(part) and not self._would_draft(part.sequence, len(step.rows))
            for part in step.live
            if part.rows
        )

    def _following(self, unread: Step, room: Room) -> list[Part]:
        """Return a part for each sequence that can go on from its unread token."""
        parts = []
        for part in unread.live:
            if (
                _can_follow(part)
                and not part.sequence.gives_way
                and unread.samples
                and room.tokens > 1
            ):
                sequence, token = part.sequence, (unread.samples.tokens, part.first_row)
                images = sequence.images_in(sequence.length, 1)
                chunk = Chunk(
                    sequence.id, [0], sequence.length, True, (), token, images, sequence.adapter
                )
                parts.append(Part(sequence, chunk, known=1, rows=[sequence]))
                room.take(1, self._scheduler.cost(sequence, 1, 1))
        return parts

    def _shared_out(self, ready: list[Sequence], room: Room, following: int) -> list[Part]:
        """Return the parts for the scheduler's shares, with the drafts that pay."""
        shares = self._scheduler.share(ready, room)
        # A right guess saves its share of a step's fixed cost. In a full step all rows share that.
        sampling = following + sum(s.computed + count == s.length for s, count in shares)
        saving = self._fixed_rows / (
            sampling or 1 if room.tokens > 0 else self._scheduler.size.tokens
        )
        # A prompt that does not end in this step anyway gives way to drafts, by up to a half.
        giving = [share for share in shares if _can_give_way(*share)][-1:]
        room.tokens += (offered := sum(count // 2 for _, count in giving))
        parts = [self._part(*share, saving, room) for share in shares if share not in giving]
        given = max(0, offered - room.tokens)
        return parts + [self._part(s, count - given, saving, room) for s, count in giving]

    def _in_whole_tiles(self, parts: list[Part]) -> list[Part]:
        """Leave out some sequences that are decoding, if a nearly empty tile is saved by that.

        The lowest priority sits out, and its sequences take turns. None sits out twice in a row.
        """
        tile, rows = self._tile_rows, sum(len(part.chunk.tokens) for part in parts)
        if rows < tile or not rows % tile:
            return parts
        decoding = [part for part in parts if part.rows and part.known <= MAX_DECODE_TOKENS]
        decoding = [part for part in decoding if part.sequence.sat_out != (self._short_steps or -1)]
        decoding.sort(key=lambda part: (part.sequence.priority, -part.sequence.sat_out))
        kept, left_out = rows, set()
        while decoding and kept > (whole := rows - rows % tile):
            left_out.add((part := decoding.pop()).sequence)
            kept -= len(part.chunk.tokens)
        if not left_out or kept > whole:
            return parts
        fixed = self._fixed_rows
        if kept / (fixed + whole) < LEAST_GAIN * rows / (fixed + whole + tile):
            return parts
        self._short_steps += 1
        for sequence in left_out:
            sequence.sat_out = self._short_steps
        return [part for part in parts if part.sequence not in left_out]

    def _would_draft(self, sequence: Sequence, rows: int) -> bool:
        return rows <= self._fixed_rows and self.drafts.is_promising(sequence, LEAST_CHANCE_TO_WAIT)

    def _part(self, sequence: Sequence, count: int, saving: float, room: Room) -> Part:
        start, samples = sequence.computed, sequence.computed + count == sequence.length
        drafts: list[Sequence] = []
        # After a wrong guess, a recurrent layer computes the whole chunk again.
        if samples and not sequence.is_isolated and (self._rewinds or count <= MAX_DECODE_TOKENS):
            each = self._scheduler.cost(sequence, 1, 1)
            if (most := int(min(room.tokens, room.nbytes / max(1, each)))) > 0:
                saving += self._reading_rows * (sequence.length - sequence.cached) / 1000
                drafts = self.drafts.propose(sequence, saving, most)
        rows = [sequence, *drafts] if samples else []
        tokens = (rows[-1] if drafts else sequence).generation.tokens
        tokens = tokens[start:] if drafts else tokens[start : start + count]
        if drafts:
            room.take(len(tokens) - count, each * (len(tokens) - count))
        guessed_after = tuple(row.length - 1 - start for row in rows[:-1])
        images = sequence.images_in(start, len(tokens))
        chunk = Chunk(
            sequence.id, tokens, start, samples, guessed_after, None, images, sequence.adapter
        )
        return Part(sequence, chunk, count, rows)


def _can_give_way(sequence: Sequence, count: int) -> bool:
    return count < sequence.pending and not sequence.generation.prompt.images


def _can_follow(part: Part) -> bool:
    """Return whether a sequence's next step needs nothing but its token, as an array."""
    generation = part.sequence.generation
    return len(part.rows) == 1 and generation.is_unmasked and generation.tokens_left > 1
