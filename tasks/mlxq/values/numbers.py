"""Finds the numbers in a text, with each value that their marks, sign and scale could give them."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

import regex

from mlxq.values import Conventions, Found
from mlxq.values.currencies import SIGN, marked_after, marked_before
from mlxq.values.locales import decimal_mark, language_of
from mlxq.values.plain import UNSPACED, sum_of
from mlxq.values.scales import Scale, distant_scale_of, scale_of
from mlxq.values.signs import PLUS, is_japanese, sign_of

MAX_DIGITS = 100
REACH = 40
"""A number's sign and currency are sought within this many characters on each side."""

_GAPS = " \xa0\u202f\u2009'\u2019\u066c\u02bc"
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_NUMBER = re.compile(
    rf"(?P<digits>\d+(?:[.,\u066b]\d+|[{_GAPS}]\d{{3}}(?!\d)|[{_GAPS[1:]}]\d\d(?=[{_GAPS}]\d))*"
    r"|(?<![^\s(:=$€\xa3+-])[.,]\d+)"
    r"(?:[eE](?P<power>[+-]?0?\d\d?)\b"
    rf"|\s?[x\xd7\xb7*]\s?10(?P<of_ten>\^-?\d\d?|⁻?[{_RAISED[:-1]}]{{1,2}})"
    r"|\s?(?P<fraction>[\xbc-\xbe\u2150-\u215e])| (?P<over>[1-7])/(?P<under>[2348])(?![\d/])"
    r"|(?<!\.\d\d)(?<!,\d\d)€(?P<cents>\d\d)(?![\d.,]))?"
)
_PART = re.compile(r"[^ ]+")
_ITEM = re.compile(r"[^,]+")
_GROUPED = re.compile(r"\d*|[1-9]\d{0,2}(_\d{3})+|[1-9]\d?(_\d\d)+_\d{3}")
"""The whole part of a number: not grouped, grouped by threes, or grouped as in India."""
_WITH_POINT = re.compile(r"(?<![A-Za-z])[$\xa3\xa5₹]-?\(?\Z")
_NO_AMOUNT = re.compile(
    r"(?i)(?:\b(?:pages?|pp|version|v|release|section|clause|article|no|nr|am|um|at|on)\b|§)[.:]?\s?\Z"
)
_NO_CENTS = re.compile(r"[.,:/]-")
_CARD = re.compile(r"(?:\d{4} ){3}\d{4}")
_BOUND = re.compile(rf"(?:[<>≤≥≦≧\xb1]=?|\+/-)\s?(?:{SIGN}+\s?)?\Z")
_IN_CODE_BEFORE = regex.compile(
    rf"(?:\d[-/:_#]|\d\s/\s|[\p{{L}}--{UNSPACED}][-/_]|(?i:\bpage\b\D{{0,3}}(?:\d+ of )?)"
    rf"|\d(?![xX]\Z)[A-Za-z時时]+|(?<![\p{{L}}\d])(?![xX]\Z)[A-Za-z]{{1,3}})\Z",
    regex.V1,
)
_IN_CODE_AFTER = re.compile(
    r"[-/:_]\d|\s/\s\d|-[A-Z]+\b|[/_][A-Z]*\d|(?![xX]|[ck]?m[23]\b)[A-Za-z]+\d|[時时]\d"
)


@dataclass(frozen=True)
class Number(Found[Decimal]):
    digits: str = ""
    """Its digits and their separators, as they are printed."""
    has_currency: bool = False
    is_scaled: bool = False
    bare: Decimal = Decimal()
    """The likeliest value of its digits alone, with no sign and no scale."""
    is_piece: bool = False
    """Whether it is a piece of a date, a time, a code or a page's number."""

    @property
    def is_plain(self) -> bool:
        """Whether JSON spells its value with the very same digits."""
        return bool(re.fullmatch(r"\d+(\.\d+)?", self.digits)) and [
            *self.likely,
            *self.unlikely,
        ] == [Decimal(self.digits)]


def find_numbers(text: str, conventions: Conventions, with_parts: bool = False) -> Iterator[Number]:
    """Yield each number. `with_parts` also yields the 2 and the 450.00 of `2 450.00`."""
    at = 0
    while match := _NUMBER.search(text, at):
        yield (number := _number(text, match, conventions))
        at = max(match.end(), number.end)
        if with_parts and (part := _parts_of(number, conventions)):
            spans = [each.span() for each in part.finditer(text, *match.span())]
            for start, end in spans if len(spans) > 1 else ():
                if inner := _NUMBER.fullmatch(text, start, end):
                    yield _number(text, inner, conventions)


def decimal_mark_of(numbers: list[Number], text: str) -> str | None:
    """Return the decimal mark that all of a text's amounts show. A section's 4.2 shows none."""
    marks = {
        readings[0][0]
        for each in numbers
        if not each.is_piece and re.search(r"[.,]\d\d\Z|[.,]\d{3}[.,]", each.digits)
        if len(readings := _readings(each.digits)) == 1
        if not _NO_AMOUNT.search(text[max(0, each.start - 12) : each.start])
    }
    return marks.pop() if len(marks) == 1 else None


def _parts_of(number: Number, conventions: Conventions) -> re.Pattern[str] | None:
    """Where the decimal mark is a point, a space is more often between numbers than within one."""
    if not number.likely:
        return _PART if " " in number.digits else _ITEM
    may_group = "," in number.digits or number.has_currency or _own_mark(conventions) == ","
    return _PART if "." in number.digits[-3:] or not may_group else None


def _own_mark(conventions: Conventions) -> str | None:
    locale = conventions.locale
    return conventions.decimal_mark or (decimal_mark(locale) if locale else None)


def _number(text: str, match: re.Match[str], conventions: Conventions) -> Number:
    (start, end), digits, locale = match.span(), match["digits"], conventions.locale
    line = text[max(0, start - REACH) : start].rpartition("\n")[2]
    before = marked_before(line, locale, has_cents=digits[-3:-2] in (".", ","))
    has_currency = SIGN in before[-6:]
    readings = {mark: _with_suffix(value, match) for mark, value in _readings(digits)}
    scale, last = scale_of(text, start, end, has_currency, locale), end
    if scale.end == end and (distant := distant_scale_of(text, start, end, locale)):
        scale, last = distant._replace(end=end), distant.end
    start, before = start - scale.before, before[: len(before) - scale.before]
    readings, scale = _compounded(text, readings, scale, locale)
    after = marked_after(text[scale.end : scale.end + REACH].partition("\n")[0], locale)
    near = text[max(0, start - REACH) : end + REACH]
    sign = sign_of(before, digits, after, language_of(locale) == "ja" or is_japanese(near))

    own = _own_mark(conventions) or ("." if "," in digits and _WITH_POINT.search(line) else None)
    if _NO_CENTS.match(after):  # In 1.250,- the dash stands for the decimals.
        own = next((mark for mark in readings if mark not in digits), own)
    if after.startswith("%") and len(readings) > 1 and not own:  # A rate is seldom thousands.
        own = next((mark for mark in readings if mark in digits), None)
    values = list(dict.fromkeys(readings.values()))
    chosen = [readings[own]] if own in readings else values
    reason = "decimal_mark" if len(chosen) > 1 else None
    reason = "scale" if scale.factors[1:] else "sign" if sign.signs[1:] else reason
    has_cents = digits[-3:-2] in (".", ",")
    is_bound = (not sign.before or before.endswith("+/-")) and _BOUND.search(before)
    if (
        is_bound
        or re.match(rf"[{_RAISED}^]" if has_cents else rf"\+(?!\s?\d)|[{_RAISED}^]", after)
        or re.search(r"(?<![\w.])\.\.\Z", line)
    ):
        reason = "qualified"

    def scaled(bare: list[Decimal]) -> list[Decimal]:
        factors = [Decimal(str(factor)) * each for each in sign.signs for factor in scale.factors]
        return list(dict.fromkeys(v if f == 1 else v * f for v in bare for f in factors))

    number = Number(
        start - sign.before,
        max(last, scale.end + sign.after),
        likely := scaled(chosen),
        [value for value in scaled(values) if value not in likely],
        reason,
        digits,
        has_currency or SIGN in after[:3] or bool(regex.search(r"\p{Sc}", text[end : scale.end])),
        scale.factors != (1,) or scale.end > end,
        next(iter(chosen), Decimal()),
    )
    is_joined = _IN_CODE_BEFORE.search(before) or _IN_CODE_AFTER.match(after)
    is_amount = sign.signs != PLUS or number.has_currency or re.search(r"[.,]", digits)
    is_card = len(digits) == 4 and _CARD.search(text[max(0, start - 15) : end + 15])
    is_piece = (is_joined and not is_amount) or is_card or re.fullmatch(r"0\d{3,}", digits)
    return replace(number, is_piece=True) if is_piece else number


def _with_suffix(value: Decimal, match: re.Match[str]) -> Decimal:
    if power := match["power"] or match["of_ten"]:
        return value.scaleb(
            int(unicodedata.normalize("NFKC", power).replace("\u2212", "-").lstrip("^"))
        )
    if match["over"]:
        return value + Decimal(match["over"]) / int(match["under"])
    if fraction := match["fraction"]:
        return value + Decimal(str(unicodedata.numeric(fraction)))
    return value + Decimal(match["cents"]).scaleb(-2) if match["cents"] else value


def _compounded(
    text: str, readings: dict[str, Decimal], scale: Scale, locale: str | None
) -> tuple[dict[str, Decimal], Scale]:
    """Read on through further scales and terms, as in 2 hundred thousand or 1億2000万."""
    terms: list[tuple[Decimal | None, int]] = []
    last = scale
    while len(last.factors) == 1 and last.factors[0] > 1 and len(terms) < 16:
        is_unspaced = bool(regex.match(UNSPACED, text[last.end - 1]))
        digits = re.match(r" ?(\d{1,4}|\d,\d{3})(?![.,]?\d)", text[last.end : last.end + 8])
        end = last.end + (digits.end() if digits else 0)
        more = scale_of(text, end, end, False, locale)
        factor = int(more.factors[0]) if len(more.factors) == 1 else 1
        if digits:
            number = Decimal(digits[1].replace(",", ""))
            # 3万5 is said for 35,000, so only a rest that a currency closes is taken as it is.
            is_rest = is_unspaced and (
                number > 9 or marked_after(text[end : end + 1], locale) == SIGN
            )
            is_term = (factor > 1 and (is_unspaced or factor < last.factors[0])) or is_rest
        if not (is_term if digits else factor > last.factors[0]):
            break
        terms.append((number if digits else None, factor))
        last = Scale((factor,), more.end if factor > 1 else end)
    if not terms:
        return readings, scale
    first = int(scale.factors[0])
    sums = {mark: sum_of([(value, first), *terms]) for mark, value in readings.items()}
    return sums, Scale((1,), last.end)


@functools.lru_cache(maxsize=4096)
def _readings(digits: str) -> tuple[tuple[str, Decimal], ...]:
    """Return the value under each decimal mark that the digits can have."""
    readings = []
    for mark, group in (".,", ",.") if len(digits) <= MAX_DIGITS else ():
        whole, _, fraction = digits.replace("\u066b", mark).partition(mark)
        whole = re.sub(f"[{group}{_GAPS}]", "_", whole)
        is_mixed = group in digits and re.search(f"[{_GAPS}]", digits)
        if _GROUPED.fullmatch(whole) and not is_mixed and re.fullmatch(r"\d*", fraction):
            readings.append((mark, Decimal(f"{whole}.{fraction}")))
    return tuple(readings)
