"""Reads a number's sign from what stands beside it: a minus, brackets, or a ledger's CR and DR."""

import re
from typing import NamedTuple

from mlxq.values.currencies import SIGN

PLUS, MINUS, PLUS_FIRST, MINUS_FIRST = (1,), (-1,), (1, -1), (-1, 1)

_UNIT = rf"(?:(?:{SIGN}+|%)\s*)?"
_DASH = re.compile(rf"(?P<lead>.?)(?P<dash>-)(?P<gap>\s*){_UNIT}\Z")
_DASH_AND_WORD = re.compile(r"(?<![\w-])-[^\s\d-]{1,5}\s?\Z")
_TRIANGLE = re.compile(rf"[△▲▽▼]\s?{_UNIT}\Z")
_WORD = re.compile(
    rf"(?i)(?:\b(?:minus|negative|neg\.?|moins|menos|meno|минус)|マイナス|마이너스|[负負]|\(-\))"
    rf"\s*{_UNIT}\Z"
)
_OPENING = re.compile(rf"[(<]\s*{_UNIT}\Z")
_CLOSING = re.compile(rf"\s*(?:{SIGN}+|%)?\s*[)>]%?")
_TRAILING = re.compile(
    rf"(?:\s?(?:{SIGN}+|%))?(?P<gap>\s?)(?:-|\(-\))(?=\s*(?P<last>$|[|;])|\s|{SIGN}|[.,)](?!\d))"
)
_LEDGER = re.compile(
    rf"\s*{_UNIT}\(?(?i:cr|dr|db|od|credit|debit|overdrawn|below zero|soll|haben)\b\)?"
)
_LEDGER_LETTER = re.compile(rf"\s*{_UNIT}[SHCD]\b")
_LEDGER_BEFORE = re.compile(rf"\b(?:CR|DR|Cr|Dr)\.?\s*{_UNIT}\Z")
_OF_ACCOUNTS = re.compile(
    r"(?i)\b(?:net|total|amount|balance|loss|profit|income|result|earnings|cash|tax|due|refund|credit"
    r"|discount|adjustment|change|margin|costs?|expenses?|deficit|variance|rebate|saldo|solde)"
)
_ENDS_NUMBER = re.compile(rf"\d[)%]?\s*{_UNIT}\Z")
_JAPANESE = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]")


class Sign(NamedTuple):
    signs: tuple[int, ...] = PLUS
    """1, -1, or both with the likelier first."""
    before: int = 0
    after: int = 0
    """How many characters on each side belong to the sign."""


def is_japanese(text: str) -> bool:
    return bool(_JAPANESE.search(text))


def sign_of(before: str, digits: str, after: str, in_japanese: bool) -> Sign:
    """`before` and `after` are the rest of the number's line, with their currencies marked."""
    if re.fullmatch(r"0\d+|\d{10,}", digits) and before.strip() != "-":  # It is a code.
        return Sign()
    is_amount = bool(re.search("[.,]", digits)) or SIGN in before[-4:] + after[:3]
    if (dash := _DASH.search(before)) and (signs := _of_dash(dash, is_amount)) != PLUS:
        return Sign(signs, len(before) - dash.start("dash"))
    if (
        is_amount and not dash and (dash := _DASH_AND_WORD.search(before))
    ):  # It may be a currency or a bullet.
        return Sign(MINUS_FIRST, len(dash[0]))
    if triangle := _TRIANGLE.search(before):
        # In Japanese accounts a triangle is a minus. Elsewhere it shows a rise or a fall.
        unsure = PLUS_FIRST if triangle[0][0] == "▲" else MINUS_FIRST
        return Sign(MINUS if in_japanese else unsure, len(triangle[0]))
    if word := _WORD.search(before):
        is_subtraction = _ENDS_NUMBER.search(before, 0, word.start())
        return Sign(PLUS_FIRST if is_subtraction else MINUS, len(word[0]))
    opening, closing = _OPENING.search(before), _CLOSING.match(after)
    if (
        opening
        and closing
        and ((is_amount and re.search("[.,]", digits)) or closing[0].count(SIGN) != 2)
    ):
        outside = before[: opening.start()], after[closing.end() :]
        if (signs := _of_brackets(*outside, digits, is_amount, "%" in closing[0])) != PLUS:
            return Sign(signs, len(opening[0]), closing.end())
    ledger = _LEDGER.match(after) or (digits[-3:-2] == "," and _LEDGER_LETTER.match(after))
    if ledger and (is_amount or not after[ledger.end() :].strip(". ")):
        return Sign(PLUS_FIRST, 0, ledger.end())
    if ledger := _LEDGER_BEFORE.search(before):
        return Sign(PLUS_FIRST, len(ledger[0]))
    if dash := _TRAILING.match(after):
        if in_japanese and not dash["gap"] and SIGN in before[-2:] + after[:1]:
            return Sign()  # A receipt closes its amount so, that nobody can add a digit.
        if not dash["gap"] and (is_amount or dash["last"] is not None):
            return Sign(MINUS, 0, dash.end())
        if dash["last"] is not None:  # It may also be the next cell of a table, which is empty.
            return Sign(MINUS_FIRST if dash["gap"] and is_amount else PLUS_FIRST, 0, dash.end())
    return Sign()


def _of_dash(dash: re.Match[str], is_amount: bool) -> tuple[int, ...]:
    """A dash also joins the ends of a range, the parts of a code, or a label and its value."""
    lead, earlier = dash["lead"], dash.string[: dash.start("dash")]
    if lead == "-" or (_ENDS_NUMBER.search(earlier) and (dash["gap"] or not lead.isspace())):
        return PLUS
    if lead == ":":  # India ends a label so.
        return PLUS if dash["gap"] else MINUS_FIRST
    if not dash["gap"]:
        if lead.isalpha() and not is_japanese(lead):
            return MINUS_FIRST if is_amount else PLUS
        return MINUS
    if (last := earlier.rstrip()[-1:]) and last in f"{SIGN}:=(":
        return MINUS
    if last:
        return PLUS_FIRST if is_amount else PLUS
    return MINUS_FIRST if is_amount else PLUS_FIRST


def _of_brackets(
    before: str, after: str, digits: str, is_amount: bool, is_percent: bool
) -> tuple[int, ...]:
    """In accounts, brackets are a minus. In prose they hold an aside or a year."""
    if before[-1:].isdigit():  # It is a clause, as in 56(3).
        return PLUS
    if re.search(
        r"(?i)(?:dollars|euros|pounds|francs|rupees)\s\Z", before
    ):  # As in "five hundred dollars ($500)".
        return PLUS
    is_apart = bool(re.search(r"(?:\s\s|\t|\.\.\s?)\Z", before) or _OF_ACCOUNTS.search(before))
    before, after = before.strip(), after.strip().lstrip(SIGN).lstrip()
    if not before and not after.strip("."):
        return MINUS
    is_year = not is_amount and re.fullmatch(r"(19|20)\d\d", digits)
    is_label = after.startswith(":") or (is_percent and re.match(rf"[\d{SIGN}]", after))
    if is_year or is_label or re.match(r"\d{3}[ -]\d{4}\b", after):
        return PLUS
    is_cell = not after or re.match(r"[\d(|;-]", after)
    follows_cell = not before or re.search(rf"[\d:|){SIGN}]\Z", before)
    if follows_cell and before.endswith((":", SIGN)):
        return MINUS
    if is_percent:  # It may be a rate, or the share of the number before it.
        return PLUS if not is_cell and re.search(r"\d\D{0,12}\Z", before) else PLUS_FIRST
    if is_cell:
        is_figure = is_amount or len(digits) > 2
        return (
            MINUS
            if follows_cell or (is_apart and is_figure)
            else MINUS_FIRST
            if is_figure
            else PLUS_FIRST
        )
    if is_amount and re.search(r"[.,]\d{3}", digits):
        return MINUS if is_apart else MINUS_FIRST
    if is_amount:
        return PLUS_FIRST
    return PLUS_FIRST if len(digits) > 2 else PLUS
