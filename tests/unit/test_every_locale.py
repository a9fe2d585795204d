"""Whatever one of Babel's locales prints is read right, or is marked, or is not read at all."""

import datetime
from decimal import Decimal

from babel import Locale, dates, localedata, numbers
from hypothesis import given, settings
from hypothesis import strategies as st

from mlxq.values.citations import citations_of
from mlxq.values.printed import read

ANY_LOCALE = st.sampled_from(sorted({*localedata.locale_identifiers()} - {"root"}))
COMMON = ["en_US", "en_GB", "en_IN", "de_DE", "de_CH", "fr_FR", "es_ES", "pt_BR", "nl_NL", "sv_SE"]
COMMON += ["it_IT", "pl_PL", "ja_JP", "ko_KR", "cs_CZ", "tr_TR", "fi_FI", "hu_HU", "ru_RU", "zh_CN"]
COMMON += ["ar_EG", "he_IL", "hi_IN", "vi_VN", "id_ID", "uk_UA", "el_GR"]
CENTS = st.integers(-(10**11), 10**11).map(lambda cents: Decimal(cents).scaleb(-2))
MOMENTS = st.datetimes(datetime.datetime(1970, 1, 1), datetime.datetime(2039, 1, 1))
STYLES = st.sampled_from(["short", "medium", "long", "full"])
ACCOUNTANTS = ["({})", "{}-", "-{}", "\u2212{}", "<{}>", "△{}", "{} CR", "{} DR", "minus {}"]


def assert_right_or_marked(text, kind, locale, value):
    found = read(text, kind, locale)
    assert found.reason or found.likely in ([], [value]), (text, found)


def currency_of(locale):
    return [*numbers.get_territory_currencies(Locale.parse(locale).territory or ""), "EUR"][0]


@settings(max_examples=300)
@given(ANY_LOCALE, CENTS, st.sampled_from(["standard", "accounting"]), st.booleans())
def test_an_amount_in_its_own_currency(locale, amount, form, is_told):
    asked = {"locale": locale, "format_type": form, "currency_digits": False}
    text = numbers.format_currency(amount, currency_of(locale), **asked)
    assert_right_or_marked(text, "number", locale if is_told else None, float(amount))


@settings(max_examples=300)
@given(ANY_LOCALE, CENTS.map(abs), st.sampled_from(ACCOUNTANTS), st.booleans())
def test_a_negative_amount_as_accountants_write_it(locale, amount, form, has_currency):
    bare = numbers.format_decimal(amount, "#,##0.00", locale=locale)
    text = numbers.format_currency(amount, "USD", locale=locale) if has_currency else bare
    assert_right_or_marked(form.format(text), "number", locale, -float(amount))


@given(st.sampled_from(COMMON), st.integers(-99, 99), st.integers(2, 11), STYLES)
def test_a_number_with_its_scale(locale, digits, power, style):
    form, value = "short" if style == "short" else "long", digits * 10**power
    text = numbers.format_compact_decimal(value, format_type=form, locale=locale, fraction_digits=2)
    assert_right_or_marked(text, "number", locale, value)


@settings(max_examples=300)
@given(ANY_LOCALE, MOMENTS, STYLES)
def test_a_date_and_a_time(locale, moment, style):
    moment = moment.replace(microsecond=0)
    assert_right_or_marked(dates.format_date(moment, style, locale), "date", locale, f"{moment:%F}")
    text = dates.format_datetime(moment, "medium", locale=locale)
    assert_right_or_marked(text, "date-time-local", locale, moment.isoformat())


@settings(max_examples=200)
@given(st.sampled_from(COMMON), MOMENTS, STYLES, CENTS, st.sampled_from(["standard", "accounting"]))
def test_what_a_common_locale_prints_is_read_with_no_mark_and_cited(
    locale, moment, style, amount, form
):
    date = dates.format_date(moment, style, locale)
    total = numbers.format_currency(amount, "EUR", locale=locale, format_type=form)
    values = [f"{moment:%F}", float(amount)]
    found = read(date, "date", locale), read(total, "number", locale)
    assert [(*each.likely, each.reason) for each in found] == [(each, None) for each in values]
    assert all(
        citations_of(dict(zip("ab", values, strict=True)), f"{date}\nSum: {total}", locale).values()
    )
