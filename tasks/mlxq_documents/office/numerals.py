"""Writes the number of a clause in the style that its list asks for."""

from string import ascii_lowercase

from babel.core import Locale

_ROMAN = {
    **{"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40},
    **{"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1},
}
_ALPHABETS = {
    "lowerLetter": ascii_lowercase,
    "upperLetter": ascii_lowercase.upper(),
    "russianLower": "абвгдежзиклмнопрстуфхцчшщыэюя",
    "russianUpper": "АБВГДЕЖЗИКЛМНОПРСТУФХЦЧШЩЫЭЮЯ",
    "hebrew2": "אבגדהוזחטיכלמנסעפצקרשת",
    "ideographTraditional": "甲乙丙丁戊己庚辛壬癸",
}
_SHORT_NAMES = {"a": "lowerLetter", "A": "upperLetter", "i": "lowerRoman", "I": "upperRoman"}


def numeral(number: int, style: str) -> str:
    """The style has Word's name or OpenDocument's. One that is not known gives digits."""
    style = _SHORT_NAMES.get(style, style)
    if style in ("none", ""):
        return ""
    if not 0 < number < 4000:
        return str(number)
    if alphabet := _ALPHABETS.get(style):
        rounds, place = divmod(number - 1, len(alphabet))
        return alphabet[place] * (rounds + 1)
    if style.endswith("Roman"):
        text = ""
        for letters, worth in _ROMAN.items():
            count, number = divmod(number, worth)
            text += letters * count
        return text.upper() if style == "upperRoman" else text
    if style == "ordinal":
        endings = {"one": "st", "two": "nd", "few": "rd"}
        return f"{number}{endings.get(Locale('en').ordinal_form(number), 'th')}"
    if style.startswith("decimalEnclosedCircle") and number <= 20:
        return chr(ord("\N{CIRCLED DIGIT ONE}") + number - 1)
    if style.startswith(("chineseCounting", "japaneseCounting")) and number < 100:
        digits = ["", *"一二三四五六七八九"]
        tens, ones = divmod(number, 10)
        return digits[tens] * (tens > 1) + "十" * (tens > 0) + digits[ones]
    return f"{number:02}" if style == "decimalZero" else str(number)
