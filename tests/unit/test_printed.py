"""Numbers, dates and times as people print them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxq import Job, JobError
from mlxq.values.citations import citations_of
from mlxq.values.printed import FORMATS, NUMBERS, read

READINGS = {
    "number": {
        **{"9,50 EUR": [9.5], "RM 5.00": [5.0], "RM5.00": [5.0], "Rs.50": [50], "RM .02": [0.02]},
        **{"$1,234.56": [1234.56], "1.234,56 €": [1234.56], "1 234,56": [1234.56], "007": [7]},
        **{"CHF 1'234.50": [1234.5], "12,34,567": [1234567], "1.234.567": [1234567], "5,-": [5]},
        **{"1.250": [1.25, 1250], "1,250": [1250, 1.25], "0.125": [0.125], "0,125": [0.125]},
        **{"1234.567": [1234.567], "15%": [15], "12 kg": [12], "5 m": [5], "1e-5": [1e-5]},
        **{"-5": [-5], "\u22125.5": [-5.5], "-$5": [-5], "RM-1.73": [-1.73], "(5.00)": [-5.0]},
        **{
            "5.00-": [-5.0],
            "Total - 5.00": [5.0, -5.0],
            "A-5": [5],
            "12.20.": [12.2],
            "\u0663\u0665": [35],
        },
        **{"1.2 million": [1200000], "$5m": [5000000], "40k": [40000], "2,5 Mio. €": [2500000]},
        **{"two dozen": [24], "1½": [1.5], "3万円": [30000], "9.50 or 9,50 EUR": [9.5]},
        **{
            text: []
            for text in ("a few", "", "N/A", "3-4", "1/2", "no one", "1.2.3", "2 and a half")
        },
    },
    "integer": {"1.250": [1250], "1,250": [1250], "36 years": [36], "5.00": [5], "12.5": []},
    "date": {
        **dict.fromkeys(
            ["25.12.2018", "25/12/18", "12/25/2018", "2018/12/25", "20181225"], ["2018-12-25"]
        ),
        **dict.fromkeys(
            ["25 DEC 2018", "25-Dec-18", "25DEC2018", "Dec. 25th, 2018"], ["2018-12-25"]
        ),
        **dict.fromkeys(["Dienstag, 25. Dezember 2018", "25 de diciembre de 2018"], ["2018-12-25"]),
        **dict.fromkeys(
            ["25 déc. 2018", "2018年12月25日", "the 25th of December 2018"], ["2018-12-25"]
        ),
        **dict.fromkeys(
            ["10:15 25/12/2018", "25-12-18 08:10PM", "25122018", "25 12 2018"], ["2018-12-25"]
        ),
        **dict.fromkeys(
            ["2018-12-25T10:15:00", "DATE: 25 / 12 / 2018", "2018-Dec-25"], ["2018-12-25"]
        ),
        **{"28/05/18": ["2018-05-28"], "03.04.21": ["2021-04-03"], "04/04/21": ["2021-04-04"]},
        **{"03/04/21": ["2021-04-03", "2021-03-04"], "2021-03-04": ["2021-03-04"]},
        **{"1er mars 75": ["1975-03-01"], "10:15 Mar 5, 2018": ["2018-03-05"]},
        **{text: [] for text in ("yesterday", "31/02/2018", "1.1.18 to 2.1.18")},
    },
    "time-local": {
        "8:10PM": ["20:10:00"],
        "12 a.m.": ["00:00:00"],
        "14h30": ["14:30:00"],
        "25:00": [],
    },
    "time": {"20.15 Uhr": ["20:15:00Z"], "9:00 CET": ["09:00:00+01:00"]},
    "date-time": {
        "25.12.2018 10:15:30 +0530": ["2018-12-25T10:15:30+05:30"],
        "3pm GMT+2, 25 Dec 2018": ["2018-12-25T15:00:00+02:00"],
        "25/12/2018": ["2018-12-25T00:00:00Z"],
        "25/12/2018 at noon": ["2018-12-25T12:00:00Z"],
    },
    "date-time-local": {"03/04/21 9:05": ["2021-04-03T09:05:00", "2021-03-04T09:05:00"]},
}


@pytest.mark.parametrize("kind", READINGS)
def test_a_text_has_each_reading_that_people_would_give_it(kind):
    assert {text: read(text, kind, None).likely for text in READINGS[kind]} == READINGS[kind]


@pytest.mark.parametrize(
    ("text", "kind", "locale", "value"),
    [
        ("03/04/21", "date", "en_US", "2021-03-04"),
        ("03/04/21", "date", "de-DE", "2021-04-03"),
        ("21/04/03", "date", "ja", "2021-04-03"),
        ("12/25/2018", "date", "de_DE", "2018-12-25"),
        ("1.250", "number", "de_DE", 1250),
        ("1.250", "number", "fr_FR", 1250),
        ("1.250", "number", "en_US", 1.25),
        ("9.50", "number", "de_DE", 9.5),
        ("2 Billionen", "number", "de_DE", 2 * 10**12),
    ],
)
def test_a_locale_settles_what_is_ambiguous_and_nothing_else(text, kind, locale, value):
    assert read(text, kind, locale).likely == [value]


@pytest.mark.parametrize(
    ("text", "locale", "value"),
    [
        *(
            (text, None, -72.5)
            for text in ("(72.50)", "(72.5%)", "($72.50)", "$(72.50)", "<72.50>")
        ),
        *((text, None, -72.5) for text in ("72,50 €-", "72,50- EUR", "-zł 72,50", "CHF-72.50")),
        *((text, None, -72.5) for text in ("minus 72.5", "EUR - 72.50", "-%72,5", "(Ksh72.50)")),
        *((text, None, 7_200_000) for text in ("7,2 M€", "£7.2m", "USD 7.2 mn", "7.2 millions")),
        *(
            (text, None, 7_200_000)
            for text in ("7,2 млн руб.", "720万円", "Rs 72 lakhs", "7,2 MSEK")
        ),
        *(
            (text, None, 7_200_000)
            for text in ("7.2 x 10^6", "7.2×10⁶", "7,2 milioni", "₹0.72 Crore")
        ),
        *(
            (text, None, 72_000)
            for text in ("72 k€", "72 TEUR", "72 tkr", "72 Tsd. €", "七万二千円")
        ),
        ("(7,250)", "en_GB", -7250),
        ("(72)", None, -72),
        ("▲720円", None, -720),
        ("7 mil millones", "es_MX", 7 * 10**9),
        ("1億2000万円", None, 120_000_000),
        ("3 hundred thousand", None, 300_000),
        ("2 lakh 50 thousand", None, 250_000),
        ("7 billones", "es_ES", 7 * 10**12),
        ("elfu 7", "sw", 7000),
        ("forty-two dollars", None, 42),
        ("zweiundvierzig", "de", 42),
        (",75", None, 0.75),
        ("12€50", None, 12.5),
        ("$7,250", None, 7250),
        ("7 mm", None, 7),
        ("7 min", None, 7),
        ("700/-", "en_IN", 700),
    ],
)
def test_a_sign_and_a_scale_are_read_wherever_they_stand(text, locale, value):
    found = read(text, "number", locale)
    assert (found.likely, found.reason) == ([value], None)


@pytest.mark.parametrize(
    ("text", "locale", "value"),
    [
        *(
            (text, None, "2019-04-07T00:00:00")
            for text in ("H31.4.7", "平成31年4月7日", "民國108年4月7日")
        ),
        *((text, None, "2019-04-07T00:00:00") for text in ("7 เมษายน 2562", "二〇一九年四月七日")),
        *(
            (text, None, "2019-04-07T00:00:00")
            for text in ("the 7TH DAY OF APRIL, 2019", "dom, 7 abr 2019")
        ),
        ("04:05PM 560197 7.4.19", None, "2019-04-07T16:05:00"),
        ("令和元年5月1日", None, "2019-05-01T00:00:00"),
        ("108/04/07", "zh_TW", "2019-04-07T00:00:00"),
        ("the seventh of April, two thousand nineteen", None, "2019-04-07T00:00:00"),
        ("mar, 9 may 1972", "es", "1972-05-09T00:00:00"),
        ("7 listopada 2019", "hr", "2019-10-07T00:00:00"),
        ("7 listopada 2019", "pl", "2019-11-07T00:00:00"),
        ("2019年4月7日 下午4点半", None, "2019-04-07T16:30:00"),
        ("2019년 4월 7일 오후 4시 5분", None, "2019-04-07T16:05:00"),
        ("7/4/2019 4:05 p. m.", "es_CO", "2019-04-07T16:05:00"),
        ("7. April 2019, 4 Uhr nachmittags", "de", "2019-04-07T16:00:00"),
        ("7 April 2019 at 11:30 at night", None, "2019-04-07T23:30:00"),
        ("Sun Apr 7 16:05:00 UTC 2019", None, "2019-04-07T16:05:00"),
    ],
)
def test_an_era_and_a_half_of_the_day_are_read_in_any_language(text, locale, value):
    found = read(text, "date-time-local", locale)
    assert (found.likely, found.reason) == ([value], None)


@pytest.mark.parametrize(
    ("text", "kind", "reason"),
    [
        *((text, "number", "sign") for text in ("$9.10 CR", "9.10 Dr.", "DR 9.10", "9,10 H", "▼9")),
        *((text, "number", "scale") for text in ("9m", "9 mil", "99p", "9 cents", "9.1T")),
        *((text, "number", "qualified") for text in (">9", "9+", "up to 9", "9²", "±9")),
        ("2/7", "date", "no_year"),
        *((text, "date", "qualified") for text in ("3 days after 1.1.18", "1-3 May 2020")),
        ("March 2019", "date", "no_day"),
        ("Mar-24", "date", "no_day"),
        ("25/12/55", "date", "era"),
        ("2562-04-07", "date", "era"),
        ("1440/08/01", "date", "qualified"),
        ("the day after 7 April 2019", "date", "qualified"),
        ("7 listopada 2019", "date", "language"),
        ("22. 5. 30.", "date", "order"),
        ("9:00 IST", "time", "zone"),
        ("4:05 zzz", "time-local", "qualified"),
    ],
)
def test_what_cannot_be_known_is_marked_with_its_reason(text, kind, reason):
    found = read(text, kind, None)
    assert (bool(found.likely), found.reason) == (True, reason)


@given(st.text("0123456789 .,:/-+()$eEhkmapZT'\u0663²½年Mar", max_size=24))
def test_no_text_raises(text):
    for kind in (*NUMBERS, *FORMATS):
        assert len(read(text, kind, "de_DE").likely) <= 16
    assert len(citations_of([text, 12, "2018-12-25T10:15:00Z"], text * 2, None)) == 3


def test_a_locale_that_does_not_exist_is_refused_with_an_example():
    with pytest.raises(JobError, match=r"locale: .*de_DE"):
        Job.parse({"prompt": "a", "locale": "german"})


def test_wide_digits_are_read_and_a_spreadsheets_error_is_no_number():
    assert read("\uff11\uff12\uff0e\uff15", "number", None).likely == [12.5]
    assert read("#DIV/0!", "number", None).likely == []
