"""A row's answer, with the evidence for each of its values."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, NotRequired, TypedDict

from mlxq.result import pointer_of

DOUBT = 0.8
"""By default, a value is doubtful if its confidence is below this."""
NOT_SELECTED = "not_selected"
"""The `finish_reason` of a row that `--where` has left out."""


class Failure(TypedDict):
    code: str
    message: str


class Citation(TypedDict):
    column: str
    start: int
    end: int
    quote: str
    page: NotRequired[int]
    boxes: NotRequired[list[list[float]]]
    """Left, top, right and bottom, as fractions of the page."""


class Printed(TypedDict):
    text: str
    readings: list[Any]
    reason: NotRequired[str]


class Check(TypedDict):
    check: str
    passed: bool
    reason: NotRequired[str]


class Candidate(TypedDict):
    value: Any
    confidence: float
    citation: Citation | None


class Evidence(NamedTuple):
    """What one of an answer's attributes says about the value at a JSON Pointer."""

    kind: str
    pointer: str
    entry: Any = None


STATUSES = ("accepted", "confirmed", "to_review")
_MAPS = ("confidence", "printed", "citations", "disagreements")
_LISTS = ("ambiguous", "not_in_source", "flagged", "edited", *STATUSES)


@dataclass(slots=True)
class Answer:
    """The attributes are the keys of a line of JSONL output. See docs/reference/bulk.md."""

    output: Any = None
    error: Failure | None = None
    finish_reason: str | None = None
    model: str | None = None
    """It is None if no job could be made of the row."""
    fingerprint: str | None = None
    usage: dict[str, int] | None = None
    shown: dict[str, str] | None = None
    confidence: dict[str, float] | None = None
    printed: dict[str, Printed] | None = None
    ambiguous: list[str] | None = None
    parts: list[list[int]] | None = None
    truncated: bool | None = None
    citations: dict[str, Citation | None] | None = None
    disagreements: dict[str, list[Candidate]] | None = None
    not_in_source: list[str] | None = None
    checks: list[Check] | None = None
    flagged: list[str] | None = None
    retries: int | None = None
    redone: bool | None = None
    edited: list[str] | None = None
    deleted_items: int | None = None
    approved: bool | None = None
    accepted: list[str] | None = None
    confirmed: list[str] | None = None
    to_review: list[str] | None = None
    """Only an export of a run that has an audit has these three."""
    duplicate_of: str | None = None
    nullable: tuple[str, ...] = ("output", "error", "finish_reason", "model", "fingerprint")
    """The keys that a line has even if their value is None."""

    @classmethod
    def decode(cls, stored: bytes) -> "Answer":
        return cls.of(json.loads(stored.decode()))

    @classmethod
    def of(cls, keys: dict[str, Any]) -> "Answer":
        return cls(**keys, nullable=("output", "error", *(k for k in keys if keys[k] is None)))

    def as_dict(self) -> dict[str, Any]:
        return {
            name: value
            for name in KEYS
            if (value := getattr(self, name)) is not None or name in self.nullable
        }

    def encode(self) -> bytes:
        return encoded(self.as_dict())

    @property
    def is_cut_off(self) -> bool:
        """Whether it is a text or a list that stopped at `max_tokens`, and was kept."""
        return self.finish_reason == "length" and not self.error

    @property
    def is_selected(self) -> bool:
        return self.finish_reason != NOT_SELECTED

    @property
    def failed_checks(self) -> list[Check]:
        return [each for each in self.checks or () if not each["passed"]]

    @property
    def cause(self) -> str | None:
        return self.error and f"{self.error['code']}: {self.error['message']}"

    def doubts(self, below: float) -> Iterator[str]:
        """Yield the JSON Pointer of each doubtful value.

        Its confidence is low, or it has several readings, or the parts of its text disagree and
        the text does not settle it. So is a list from which a part's items were dropped.
        """
        yield from (at for at, share in (self.confidence or {}).items() if share < below)
        yield from self.ambiguous or ()
        for at, (best, *others) in (self.disagreements or {}).items():
            is_settled = best["citation"] and not any(each["citation"] for each in others)
            if not is_settled or isinstance(best["value"], list):
                yield at

    def evidence(self) -> Iterator[Evidence]:
        for kind in _MAPS:
            yield from (Evidence(kind, *pair) for pair in (getattr(self, kind) or {}).items())
        for kind in _LISTS:
            yield from (Evidence(kind, pointer) for pointer in getattr(self, kind) or ())

    def with_output(self, output: Any, evidence: Iterable[Evidence]) -> "Answer":
        """Return a copy that has this output, and no evidence but this."""
        kinds: dict[str, Any] = {k: {} for k in (*_MAPS, *_LISTS) if getattr(self, k) is not None}
        for kind, pointer, entry in evidence:
            kinds.setdefault(kind, {})[pointer] = entry
        kinds |= {kind: list(kinds[kind]) for kind in _LISTS if kind in kinds}
        return replace(self, output=output, **kinds)


KEYS = tuple(each.name for each in fields(Answer) if each.name != "nullable")
_encode = json.JSONEncoder(ensure_ascii=False).encode


def encoded(value: Any) -> bytes:
    """Return a value as JSON in UTF-8. A lone surrogate is written as JSON would spell it."""
    return _encode(value).encode(errors="backslashreplace")


def not_run() -> Answer:
    message = "this row has no answer yet, since its run is unfinished"
    return Answer(error=Failure(code="not_run", message=message))


def by_item(
    evidence: Iterable[Evidence], path: tuple[str, ...]
) -> dict[int | None, list[Evidence]]:
    """Group evidence by the index of the item of a list that it is about, or else under None.

    An item's pointers begin within the item.
    """
    groups: dict[int | None, list[Evidence]] = {None: []}
    start = f"{pointer_of(path)}/"
    for each in evidence:
        index, slash, inner = each.pointer.removeprefix(start).partition("/")
        if each.pointer.startswith(start) and index.isdecimal():
            groups.setdefault(int(index), []).append(each._replace(pointer=slash + inner))
        else:
            groups[None].append(each)
    return groups


def moved(evidence: Iterable[Evidence], pointer: str) -> list[Evidence]:
    """Return an item's evidence with pointers that begin at the whole answer."""
    return [Evidence(kind, pointer + inner, entry) for kind, inner, entry in evidence]
