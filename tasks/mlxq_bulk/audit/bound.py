"""The statistics of an audit. docs/reference/audit.md has the methods, and why the bound holds.

Rows are drawn without replacement, each with a chance in proportion to its number of values. To
test the claim that some number of values is wrong, a gambler bets on each row that it has fewer
than the claim implies. If the claim is true the game is fair, and so by Ville's inequality the
capital reaches 1/d with a chance of at most d, however long the game goes on.
"""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlxq_bulk.audit.records import NEVER, RISK, Threshold

SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1)
"""There is a threshold that accepts each of these shares of the values."""
_STAKES = np.array([[1], [0.9], [0.7], [0.4], [0.15]])
_PURSES = np.log([0.4, 0.25, 0.15, 0.1, 0.1])
"""The capital is split among gamblers who stake these parts of theirs on each row. The bold one
wins if a row's mistakes are few, and the timid ones if rows go wrong as a whole."""


class Checked(NamedTuple):
    """A row of the sample."""

    size: int
    levels: bytes | None
    """It is None if the row went before it was scored, so that no threshold has counted it."""
    wrong: bytes


class Point(NamedTuple):
    """What one threshold would accept, outside the sample."""

    accepted: int
    most_wrong: int
    seen: int
    seen_wrong: int
    """How many of the sample's values it would accept, and how many of those are wrong."""

    @property
    def bound(self) -> float:
        return self.most_wrong / self.accepted if self.accepted else 1

    def meets(self, max_error: float) -> bool:
        return self.accepted > 0 and self.bound <= max_error


def thresholds_for(
    risks: NDArray[np.float64], counts: NDArray[np.int64], max_error: float
) -> tuple[list[Threshold], bytes]:
    """Choose the thresholds, and return them with each value's level. No verdict has a part.

    `risks` has the values of one row after another, and `counts` how many each row has. A risk
    above 1 is never accepted. Half of the audit's own risk goes to the threshold that the score
    expects to meet `max_error` with room to spare, and the others share the rest.
    """
    ordered = np.sort(risks[risks <= 1])
    if not len(ordered):
        return [], bytes([NEVER]) * len(risks)
    is_roomy = np.cumsum(ordered) <= max_error / 2 * np.arange(1, len(ordered) + 1)
    places = [math.ceil(share * len(ordered)) - 1 for share in SHARES]
    favourite = ordered[max(places[0], int(is_roomy.sum()) - 1)]
    cuts = np.unique([*ordered[places], favourite])
    levels = np.searchsorted(cuts, risks).astype(np.uint8)
    levels[risks > 1] = NEVER
    starts, thresholds = np.cumsum(counts) - counts, []
    for level, cut in enumerate(cuts):
        by_row = np.add.reduceat(levels <= level, starts, dtype=np.int64)
        part = 1 if len(cuts) == 1 else 0.5 if cut == favourite else 0.5 / (len(cuts) - 1)
        thresholds.append(Threshold(int(by_row.sum()), float((by_row / counts).max()), RISK * part))
    return thresholds, levels.tobytes()


class Bounds:
    def __init__(self, thresholds: list[Threshold], size: int, sample: Sequence[Checked]) -> None:
        """`size` counts the values of all the rows that the sample was drawn from."""
        self._thresholds, self._size = thresholds, size
        if any(each.levels is None for each in sample):  # Any part of such a row may be wrong.
            self._thresholds = [each._replace(densest=1) for each in thresholds]
        self._sizes = np.array([each.size for each in sample], float)
        counts = np.zeros((2, len(sample), NEVER + 1), np.int32)  # [is wrong, row, level]
        for at, (_, levels, wrong) in enumerate(sample):
            # People remove the rows that they find wrong, so such a row counts at every threshold.
            pairs = np.frombuffer(wrong + (levels or bytes(len(wrong))), np.uint8).reshape(2, -1)
            np.add.at(counts[:, at], tuple(pairs), 1)
        right, self._wrong = np.cumsum(counts[..., : len(thresholds)], axis=2)  # [row, threshold]
        self._seen = right + self._wrong
        self._is_scored = np.array([each.levels is not None for each in sample], bool)
        points = [self._point(level) for level in range(len(thresholds))]
        # A threshold accepts all that a lower one does, so its bound holds for that one too.
        self.points = [
            own._replace(most_wrong=min(each.most_wrong for each in points[level:]))
            for level, own in enumerate(points)
        ]

    def rows_needed(self, max_error: float, first: int, rows: int) -> tuple[int, int] | None:
        """Return how large a sample like this one would meet a bound, and at which threshold.

        It tries the thresholds from the `first` on, and samples of fewer than so many `rows`.
        """
        count = len(self._sizes)
        while count and (count := count + max(5, count // 12)) < rows:
            sizes = np.resize(self._sizes, count)
            if (left := 1 - sizes.sum() / self._size) <= 0:
                break
            for level in range(len(self._thresholds) - 1, first - 1, -1):
                own, point = self._thresholds[level], self.points[level]
                allowed = int(max_error * own.accepted * left)
                wrong = np.resize(self._wrong[:, level], count)
                is_hopeful = point.seen_wrong < max_error * point.seen
                if is_hopeful and _rules_out(allowed + 1, own, self._size, sizes, wrong):
                    return count, level
        return None

    def _point(self, level: int) -> Point:
        own, wrong = self._thresholds[level], self._wrong[:, level]
        accepted = own.accepted - int(self._seen[self._is_scored, level].sum())
        seen = int(self._seen[:, level].sum())
        first_ruled_out = bisect.bisect_left(
            range(accepted + 1),
            True,
            key=lambda n: _rules_out(n, own, self._size, self._sizes, wrong),
        )
        return Point(accepted, max(0, first_ruled_out - 1), seen, int(wrong.sum()))


def _rules_out(
    count: int,
    threshold: Threshold,
    size: int,
    sizes: NDArray[np.float64],
    wrong: NDArray[np.int64],
) -> bool:
    """Test the claim that so many accepted values outside the sample are wrong.

    The capital rises with `count`, so any higher claim is then ruled out too.
    """
    # If the claim is true, this is the share of wrong values to expect in each row as it is drawn.
    expected = (count + np.cumsum(wrong[::-1])[::-1]) / (size - np.cumsum(sizes) + sizes)
    most = threshold.densest
    gains = np.maximum(0, most - wrong / sizes) / np.maximum(most - expected, 1e-12)
    with np.errstate(divide="ignore"):
        capital = np.log(1 - _STAKES + _STAKES * gains).sum(axis=1)  # [gambler]
    return bool(np.logaddexp.reduce(capital + _PURSES) >= -math.log(threshold.risk))
