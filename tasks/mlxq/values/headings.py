"""Finds the heading or the note which says that a text's figures are in thousands or millions."""

import re

import regex

from mlxq.values.currencies import SIGN, is_currency, marked_after, marked_before
from mlxq.values.plain import WORD
from mlxq.values.scales import EVERYDAY, OF_MONEY, of_code
from mlxq.values.vocabulary import meaning_of

_ZEROS = re.compile(r"(?<![\d.,])[$€\xa3('\u2019]000s?(?![\d.,])")
_HAN = re.compile(r"(?<![\d\u4e00-\u9fff])(?:単位|单位)?[:\s]?(?P<scale>千|百万|万|億|亿)[円元]")
_HAN_SCALES = {"千": 10**3, "万": 10**4, "百万": 10**6, "億": 10**8, "亿": 10**8}
_IN = re.compile(rf"(?i)(?:\b(?:in|en|em|в)\s(?:{SIGN}+\s?)?)\Z")
_OF = re.compile(r"\.?\s?(?P<of>of |de |d['\u2019])?")


def heading_scale_of(text: str, locale: str | None) -> int | None:
    if _ZEROS.search(text):
        return 1000
    for match in _HAN.finditer(text):
        if not text[: match.start("scale")][-3:].strip()[-1:].isdigit():
            return _HAN_SCALES[match["scale"]]
    for word in regex.finditer(WORD, text):
        before = text[max(0, word.start() - 12) : word.start()].rpartition("\n")[2]
        factor = _factor(word[0], locale)
        # After a number, it is that number's own scale.
        if factor and not re.search(
            r"\d[\s)*_-]*(?:[A-Z]{3} |[^\W\d]+ )?\Z", before[-8:] if word[0][3:] else before[-3:]
        ):
            after = text[word.end() : word.end() + 20].partition("\n")[0]
            if _is_heading(word[0], marked_before(before, locale), after, locale):
                return factor
    return None


def _factor(word: str, locale: str | None) -> int | None:
    if (code := re.fullmatch(r"([kKMT])([A-Z]{3})", word)) and is_currency(code[2], locale):
        return of_code(code[1].lower())[0]
    if len(word) < 3:
        return {"bn": 10**9, "mn": 10**6}.get(word) or OF_MONEY.get(word.lower())
    meaning = meaning_of(word, "scale", locale) or meaning_of(
        word.removesuffix("s"), "scale", locale, not word[6:]
    )
    is_scale = meaning and meaning.values[0] >= 1000 and word.lower() not in EVERYDAY
    return meaning.values[0] if meaning and is_scale else None


def _is_heading(word: str, before: str, after: str, locale: str | None) -> bool:
    """A scale is a heading beside a currency or after "in", but not in "millions of people"."""
    if re.fullmatch(r"[kKMT][A-Z]{3}", word):
        return not re.search(r"\d\s?\Z", before)
    if not word[2:]:  # A letter counts only as in ($m), £bn, EUR m or T€.
        is_joined = re.search(rf"(?<![\d{SIGN}]){SIGN}\Z", before) or after[:1] == "€"
        is_code = re.search(rf"{SIGN}{{3}} \Z", before) and word.islower() and word != "t"
        return bool(is_joined or is_code) and not after[:1].isdigit()
    link = _OF.match(after)
    assert link
    names_currency = marked_after(after[link.end() :], locale).startswith(SIGN)
    if link["of"]:
        return names_currency and bool(_IN.search(before) or before.endswith("("))
    return names_currency or bool(_IN.search(before)) or before.rstrip().endswith(SIGN)
