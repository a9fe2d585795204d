"""How many of the dates in dateparser's tests, and of the prices in price-parser's, are read right.

Run it as `python -m benchmarks.spellings DATEPARSER PRICE_PARSER`, with a checkout of each.
"""

import ast
import datetime
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from babel import Locale

from benchmarks.report import print_table
from mlxq.values.printed import read

_DATE_TESTS = ("test_dates_parsing", "test_dates_parsing_with_normalization")
_LOCALES = {name: code for code, name in Locale("en").languages.items()} | {
    **dict.fromkeys(("English", "Numeric"), "en_US"),
    "Tagalog": "fil",
}
OUTCOMES = ("right", "marked", "not read", "silently wrong")


def dates(checkout: Path) -> dict[str, tuple[datetime.datetime, str | None]]:
    """Return the cases that print their year. The comment above a case names its language."""
    source = (checkout / "tests/test_date_parser.py").read_text("utf-8")
    lines, cases = source.split("\n"), {}
    for test in ast.walk(ast.parse(source)):
        if isinstance(test, ast.FunctionDef) and test.name in _DATE_TESTS:
            for case in _calls(test.decorator_list[0], "param"):
                (text,), (moment,) = _arguments(case)[:1], _calls(case, "datetime")
                right = datetime.datetime(*_arguments(moment))
                comments = (re.match(r"\s*# (\w+)", line) for line in lines[case.lineno :: -1][1:])
                digits = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
                # The other cases count from a day in 2012.
                if str(right.year)[2 * (right.year != 2012) :] in digits:
                    cases[text] = right, _LOCALES.get(next(filter(None, comments))[1])
    return cases


def prices(checkout: Path) -> Iterator[tuple[str, float]]:
    source = (checkout / "tests/test_price_parsing.py").read_text("utf-8")
    for case in _calls(ast.parse(source), "Example"):
        text, amount = (ast.unparse(case.args[at]) for at in (1, 4))
        if text != "None" and amount != "None":
            yield ast.literal_eval(text), float(re.sub(r"Decimal|[()']", "", amount))


def outcome(text: str, kind: str, locale: str | None, right: Any) -> str:
    found = read(text, kind, locale)
    if not found.likely:
        return "not read"
    return "marked" if found.reason else "right" if found.likely == [right] else "silently wrong"


def _calls(node: ast.AST, name: str) -> list[ast.Call]:
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    return [each for each in calls if ast.unparse(each.func) == name]


def _arguments(call: ast.Call) -> list[Any]:
    return [each.value for each in call.args if isinstance(each, ast.Constant)]


def main(dateparser: Path, price_parser: Path) -> None:
    counts = {
        f"dates and times, {'with' if has_locale else 'without'} their locale": Counter(
            outcome(text, "date-time-local", locale if has_locale else None, right.isoformat())
            for text, (right, locale) in dates(dateparser).items()
        )
        for has_locale in (True, False)
    }
    counts["prices"] = Counter(
        outcome(t, "number", None, right) for t, right in prices(price_parser)
    )
    rows = [[name, *(str(own[each]) for each in OUTCOMES)] for name, own in counts.items()]
    print_table(["", *OUTCOMES], rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
