"""Numbers, dates and times as people print them."""

import datetime
import decimal

import pytest
from babel import dates, numbers
from hypothesis import given
from hypothesis import strategies as st

from mlxq import Job, JobError
from mlxq.values.citations import citations_of
from mlxq.values.printed import FORMATS, NUMBERS, read

LOCALES = ["en_US", "en_GB", "en_IN", "de_DE", "de_CH", "fr_FR", "es_ES", "pt_BR", "nl_NL", "sv_SE"]
LOCALES += ["it_IT", "pl_PL", "ja_JP", "ko_KR", "cs_CZ", "tr_TR", "fi_FI", "hu_HU"]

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
            "Total - 5.00": [5.0],
            "A-5": [5],
            "12.20.": [12.2],
            "\u0663\u0665": [35],
        },
        **{"1.2 million": [1200000], "$5m": [5000000], "40k": [40000], "2,5 Mio. €": [2500000]},
        **{"2 dozen": [24], "3万円": [30000], "9.50 or 9,50 EUR": [9.5]},
        **{
            text: []
            for text in ("two dozen", "", "N/A", "3-4", "1/2", "1½", "1.2.3", "2 and a half")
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
        **{text: [] for text in ("yesterday", "25 Dec 10:15", "31/02/2018", "1.1.18 to 2.1.18")},
    },
    "time-local": {
        "8:10PM": ["20:10:00"],
        "12 a.m.": ["00:00:00"],
        "14h30": ["14:30:00"],
        "25:00": [],
    },
    "time": {"20.15 Uhr": ["20:15:00Z"], "9:00 CET": ["09:00:00+01:00"], "9:00 NZDT": []},
    "date-time": {
        "25.12.2018 10:15:30 +0530": ["2018-12-25T10:15:30+05:30"],
        "3pm GMT+2, 25 Dec 2018": ["2018-12-25T15:00:00+02:00"],
        "25/12/2018": ["2018-12-25T00:00:00Z"],
        "25/12/2018 at noon": [],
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


@given(
    st.sampled_from(LOCALES),
    st.dates(datetime.date(1970, 1, 1), datetime.date(2060, 1, 1)),
    st.sampled_from(["short", "medium", "long", "full"]),
    st.integers(-(10**11), 10**11),
)
def test_what_a_locale_prints_is_read_back_and_cited(locale, day, style, cents):
    amount = decimal.Decimal(cents).scaleb(-2)
    date, total = (
        dates.format_date(day, style, locale),
        numbers.format_currency(amount, "EUR", locale=locale),
    )
    assert read(date, "date", locale).likely == [day.isoformat()], date
    assert read(total, "number", locale).likely == [float(amount)], total
    assert all(
        citations_of([day.isoformat(), float(amount)], f"{date}\nSum {total}", locale).values()
    )


@given(st.text("0123456789 .,:/-+()$eEhkmapZT'\u0663²½年Mar", max_size=24))
def test_no_text_raises(text):
    for kind in (*NUMBERS, *FORMATS):
        assert len(read(text, kind, "de_DE").likely) <= 2
    assert len(citations_of([text, 12, "2018-12-25T10:15:00Z"], text * 2, None)) == 3


def test_a_locale_that_does_not_exist_is_refused_with_an_example():
    with pytest.raises(JobError, match=r"locale: .*de_DE"):
        Job.parse({"prompt": "a", "locale": "german"})


def test_wide_digits_are_read_and_a_spreadsheets_error_is_no_number():
    assert read("\uff11\uff12\uff0e\uff15", "number", None).likely == [12.5]
    assert read("#DIV/0!", "number", None).likely == []
