"""Builds the set of strings that spell the numbers which a schema admits."""

import math
from dataclasses import dataclass
from decimal import Decimal

from mlxq_worker.engine.grammar.schema import terms
from mlxq_worker.engine.grammar.schema.patterns import read_pattern
from mlxq_worker.engine.grammar.schema.shapes import Shape
from mlxq_worker.engine.grammar.schema.terms import ANYTHING, NOTHING, Term

DIGITS = 20
DECIMALS = 15
"""These limits keep a model from writing digits without end. A schema's bounds can raise them."""

_DIGIT = terms.chars([(ord("0"), ord("9"))])
_DIGITS = terms.repeat(_DIGIT, 0, None)
_FRACTION = terms.optional(terms.join(terms.text("."), _DIGITS))


@dataclass(frozen=True)
class _Bound:
    value: Decimal
    is_exclusive: bool

    def __neg__(self) -> "_Bound":
        return _Bound(self.value.copy_negate(), self.is_exclusive)


def numbers(shape: Shape, is_integer: bool, multiples: bool = True) -> Term:
    lows = _bounds(shape, "minimum", "exclusiveMinimum")
    highs = _bounds(shape, "maximum", "exclusiveMaximum")
    steps = [Decimal(str(step)).normalize() for step in shape.values("multipleOf")]
    nearest = [low.value for low in lows] + [-high.value for high in highs] + steps
    digits = max([DIGITS, *(value.adjusted() + 2 for value in nearest if value > 0)])
    # A bound that no number of so many digits reaches only costs states.
    lows = [low for low in lows if low.value > -(10**digits)]
    highs = [high for high in highs if high.value < 10**digits]
    fine = (1 - bound.value.adjusted() for bound in lows + highs)
    decimals = max([DECIMALS, *(places for places in fine if places < 40)])
    syntax = rf"(0|[1-9]\d{{0,{digits - 1}}})"
    if not is_integer:
        syntax += rf"(\.\d{{1,{decimals}}})?"
        syntax += "" if lows or highs or steps else r"([eE][+-]?\d\d?)?"
    size = terms.both(read_pattern(f"^{syntax}$"), _multiples(steps) if multiples else ANYTHING)
    positive = terms.both(size, _between(lows, highs))
    negative = terms.both(
        size, read_pattern("[1-9]"), _between([-high for high in highs], [-low for low in lows])
    )
    return terms.either(positive, terms.join(terms.text("-"), negative))


def _bounds(shape: Shape, inclusive: str, exclusive: str) -> list[_Bound]:
    bounds = []
    for part in shape.parts:
        # Before draft 6 this is a boolean that modifies the inclusive keyword.
        flag = part.get(exclusive)
        if inclusive in part.keywords:
            bounds.append(_Bound(Decimal(str(part.get(inclusive))), flag is True))
        if flag is not None and not isinstance(flag, bool):
            bounds.append(_Bound(Decimal(str(flag)), True))
    return bounds


def _between(lows: list[_Bound], highs: list[_Bound]) -> Term:
    return terms.both(
        *(_above(low.value, or_equal=not low.is_exclusive) for low in lows),
        *(terms.other_than(_above(high.value, or_equal=high.is_exclusive)) for high in highs),
    )


def _above(bound: Decimal, or_equal: bool) -> Term:
    """Return the unsigned decimals above a bound: those with more digits or a greater digit."""
    if bound < 0 or (bound == 0 and or_equal):
        return ANYTHING
    whole, _, fraction = f"{bound.copy_abs():f}".partition(".")
    fraction = fraction.rstrip("0")
    rest = _DIGITS if or_equal else terms.join(_DIGITS, _greater("0"), _DIGITS)
    for digit in reversed(fraction):
        rest = terms.either(
            terms.join(_greater(digit), _DIGITS), terms.join(terms.text(digit), rest)
        )
    is_met = or_equal and not fraction
    rest = _FRACTION if is_met else terms.join(terms.text("."), rest)
    for count, digit in enumerate(reversed(whole)):
        greater = terms.join(_greater(digit), terms.repeat(_DIGIT, count, count), _FRACTION)
        rest = terms.either(greater, terms.join(terms.text(digit), rest))
    return terms.either(rest, terms.join(terms.repeat(_DIGIT, len(whole) + 1, None), _FRACTION))


def _greater(digit: str) -> Term:
    return NOTHING if digit == "9" else terms.chars([(ord(digit) + 1, ord("9"))])


def _multiples(steps: list[Decimal]) -> Term:
    """Several steps become their least common multiple, which takes fewer states than all."""
    if not steps:
        return ANYTHING
    power = min(int(step.as_tuple().exponent) for step in steps)
    divisor = math.lcm(*(int(step.scaleb(-power)) for step in steps))
    while divisor % 10 == 0:
        divisor, power = divisor // 10, power + 1
    if power <= 0:
        return terms.multiple(divisor, -power)
    # This takes far fewer states than tracking the remainder of the whole step.
    zeros = terms.text("0" * power)
    whole = terms.join(terms.both(terms.multiple(divisor, 0), _DIGITS), zeros)
    return terms.join(terms.either(terms.text("0"), whole), read_pattern(r"^(\.0+)?$"))
