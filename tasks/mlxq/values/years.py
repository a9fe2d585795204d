"""Gives a date its year: from four digits or two, from another calendar, or from its text."""

import bisect
import datetime
import re

from mlxq.values import Conventions
from mlxq.values.locales import language_of, locale_of

ERAS = {
    **dict.fromkeys(("明治", "M", "Meiji"), 1867),
    **dict.fromkeys(("大正", "T", "Taisho"), 1911),
    **dict.fromkeys(("昭和", "S", "Showa"), 1925),
    **dict.fromkeys(("平成", "H", "Heisei"), 1988),
    **dict.fromkeys(("令和", "R", "Reiwa"), 2018),
    **dict.fromkeys(("民國", "民国"), 1911),
}
"""The year before the first of each era that Japan and Taiwan count from."""
BUDDHIST = 543
MAY_BE_PAST = 40
"""A year of two digits from this one up to 68 may be a year of birth in the last century."""
NEAR_DAYS = 183

_THAI = re.compile(r"[\u0e00-\u0e7f]")


def years_of(digits: str, around: str, locale: str | None) -> tuple[list[int], str | None]:
    """Return the years that some digits can stand for, and the reason for any doubt."""
    year, is_thai = int(digits), language_of(locale) == "th" or _THAI.search(around)
    is_taiwan = locale and locale_of(locale).territory == "TW"
    if len(digits) <= 2:
        usual = year + (1900 if year > 68 else 2000)
        if "年" in around and language_of(locale) in (
            None,
            "ja",
            "zh",
        ):  # It may have lost its era.
            eras = ["民國"] if is_taiwan else ["令和"] * (year < 20) + ["平成"] * (year < 32)
            others = [year + ERAS[era] for era in eras if language_of(locale) != "zh" or is_taiwan]
            if others:
                return [*others, usual] if is_taiwan else [usual, *others], "era"
        if is_thai:
            return [2500 + year - BUDDHIST, usual], "era"
        return ([usual, usual - 100], "era") if MAY_BE_PAST <= year <= 68 else ([usual], None)
    if len(digits) == 3:
        return [year + ERAS["民國"]], None if is_taiwan else "qualified"
    if 2400 <= year < 2700:
        return ([year - BUDDHIST], None) if is_thai else ([year - BUDDHIST, year], "era")
    # A date in digits from before 1600 is more likely of the Hijri or the Persian calendar.
    is_odd = 2200 < year < 9999 or year < (1000 if re.search(r"[^\W\d]{3}", around) else 1600)
    return [year], "qualified" if is_odd else None


def dates_in(years: list[int], month: int, day: int) -> list[datetime.date]:
    """Return the day in each of these years that has it."""
    dates = []
    for year in years:
        try:
            dates.append(datetime.date(year, month, day))
        except ValueError:
            continue
    return dates


def without_year(month: int, day: int, text: Conventions) -> tuple[list[datetime.date], str | None]:
    """Put a day in the year of its text's other dates. If there are none, this year is a guess."""
    if not (known := text.dates):
        now = datetime.date.today().year
        return dates_in([*range(now, now - 4, -1)], month, day)[:1], "no_year"

    def distance(date: datetime.date) -> int:
        at = bisect.bisect_left(known, date)
        return min(abs((date - other).days) for other in known[max(0, at - 1) : at + 1])

    first, last = known[0].year, known[-1].year
    years = sorted({first - 1, first, first + 1, last - 1, last, last + 1})
    dates = sorted(dates_in(years, month, day), key=distance)
    within = [date for date in dates if known[0] <= date <= known[-1]]
    near = within or [date for date in dates if distance(date) <= NEAR_DAYS]
    own = [date for date in dates if date.year in (first, last)]
    if len(near) == 1 and near[0] in own and last - first < 2:
        return near, None
    return list(dict.fromkeys([*own, *near] if first == last else [*near, *own])), "no_year"
