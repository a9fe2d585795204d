"""What a model wrote is read together with the place in its source that it came from."""

import datetime
from decimal import Decimal

import pytest

from mlxq.values.copies.reading import Copies


def reading(source, written, kind="number", key="total", locale=None):
    written = written if isinstance(written, str) else Decimal(str(written))
    found = Copies(source, locale).read(written, kind, key).found
    return found.likely[0], found.reason


@pytest.mark.parametrize(
    ("source", "written", "value"),
    [
        ("Total (7,250.10)", 7250.1, -7250.1),
        ("Total (7,250.10)", "7,250.10", -7250.1),
        ("Rebate 72.50-", 72.5, -72.5),
        ("Total: -8", 8, -8),
        ("Sales 7,2 M€", 7.2, 7_200_000),
        ("Sales $7.2 billion", 72 * 10**18, 7_200_000_000),
        ("Summe 7.250,10 EUR", 7.2501, 7250.1),
        ("Summe 7.250,10 EUR", 7.25, 7250.1),
        ("Summe 72,50 €", 72, 72.5),
        ("Summa 72 500,10 kr", 72, 72500.1),
        ("Total 1.234,56 EUR", 1.2345600000000001, 1234.56),
        ("Net loss of $(4.5) million", 4.5, -4_500_000),
        ("Sales were $4.5\nmillion", 4.5, 4_500_000),
        ("Fee 45.00\nTotal: (45.00)", 45, -45),
    ],
)
def test_a_copy_that_lost_its_sign_its_scale_or_its_end_gets_them_back_and_a_mark(
    source, written, value
):
    assert reading(source, written) == (value, "miscopied")


@pytest.mark.parametrize(
    ("source", "written", "key"),
    [
        ("Total $7,250.10", 7250.1, "total"),
        ("Total 45.00\nCash -45.00", 45, "total"),
        ("Sales $7.2 billion", 7_200_000_000, "sales"),
        ("Total 72.50", 7250, "total"),
        ("A loss of 72.50", -72.5, "result"),
        ("Three guests, among 3 million", 3, "count"),
        ("Great! All 5,000 of us agree.", 5, "rating"),
        ("2 M COKE 4.00", 2, "qty"),
        ("RICE (5KG) 9.00", 5, "weight"),
        ("within five (5) days", 5, "days"),
        ("VAT (20%): 4.00", 20, "vat"),
        ("Rent $2,000. Two baths.", 2.0, "bathrooms"),
        ("Subtotal $1,500.00, with a tenth on top", 150.0, "tax"),
        ("Price $1,200.00 for 10 units", 120.0, "unit_price"),
        ("Total $1,250. See pages 10,12", 1250, "total"),
        ("Area: 85 m²", 85, "area"),
        ("Lunch $12 T-shirt $20", 12, "lunch"),
        ("Total:- 450.00", 450, "total"),
        ("合計 ¥12,800-", 12800, "total"),
        ("five hundred dollars ($500)", 500, "fee"),
        ("Total 12. Limit 1×10⁻", 12, "total"),
        ("Millions of people pay 12", 12, "total"),
        ("pages 3-4", 4, "pages"),
    ],
)
def test_a_number_that_is_whole_or_worked_out_stays_as_the_model_wrote_it(source, written, key):
    kind = "integer" if isinstance(written, int) else "number"
    assert reading(source, written, kind, key) == (written, None)


@pytest.mark.parametrize(
    ("source", "written", "value", "reason"),
    [
        ("Balance 72.50 CR", 72.5, 72.5, "sign"),
        ("Total 7,250", 7250, 7250, "decimal_mark"),
        ("The fee ($500) is due", 500, 500, "sign"),
        *(
            (f"{heading}\nTotal 725", 725, 725, "scale")
            for heading in ("Figures in thousands", "($m)", "(USD millions)", "in TEUR", "£'000")
        ),
        *((f"Total 725\n{note}", 725, 725, "scale") for note in ("(単位:百万円)", "тыс. руб.")),
        ("between 2 and 3 million", 2, 2, "scale"),
        ("Balance 72.50 overdrawn", 72.5, 72.5, "sign"),
        ("Blue widget ($12.99)", 12.99, 12.99, "sign"),
        ("01/05/2021 -45.00", 45.0, 45, "miscopied"),
    ],
)
def test_a_place_that_is_ambiguous_marks_its_copy(source, written, value, reason):
    assert reading(source, written) == (value, reason)


@pytest.mark.parametrize("locale", [None, "en_US", "de_DE"])
@pytest.mark.parametrize(
    ("source", "written", "kind", "value"),
    [
        ("Sent 6-7-2021, due 20-7-2021", "6-7-2021", "date", "2021-07-06"),
        ("Sent 6-7-2021, due 20-7-2021", "2021-06-07", "date", "2021-07-06"),
        ("Sent 6/7/21, due 7/20/21", "6/7/21", "date", "2021-06-07"),
        ("Statement of 31/07/2021\n06/07 Tea 4.20", "06/07", "date", "2021-07-06"),
        ("Statement of 31/07/2021\n06/07 Tea 4.20", "2023-07-06", "date", "2021-07-06"),
        ("15/12/2020 to 14/01/2021\n28/12 Tea", "28/12", "date", "2020-12-28"),
        ("Netto 7.250, MwSt. 12,50", "7.250", "number", 7250),
        ("Summe 7.250,- €", "7.250", "number", 7250),
        ("Datum (TT.MM.JJJJ): 06.07.2021", "06.07.2021", "date", "2021-07-06"),
        ("Net 7,250 and tax 12.50", "7,250", "number", 7250),
        ("Net 7.250 and tax 12.50", "7.250", "number", 7.25),
    ],
)
def test_a_text_settles_its_own_ambiguity_before_its_locale_does(
    source, written, kind, value, locale
):
    assert reading(source, written, kind, locale=locale) == (value, None)


def test_a_text_that_contradicts_itself_settles_nothing():
    source = "20/7/2021, 7/21/2021 and 6/7/2021"
    assert reading(source, "6/7/2021", "date", locale="en_US") == ("2021-06-07", "order")
    assert reading("Dated 5 Jan 2021\n28/12 Tea", "28/12", "date")[1] == "no_year"


def test_a_date_with_no_year_keeps_its_day_and_its_month():
    date, reason = reading("Date: 20/07 Amount: 4.20", "20/07", "date")
    assert (date, reason) == (f"{datetime.date.today().year}-07-20", "no_year")


@pytest.mark.parametrize(
    ("source", "written", "kind", "value"),
    [
        ("H31.4.7", "31.4.7", "date", "2019-04-07"),
        ("On 25/12/2018", "25/12", "date", "2018-12-25"),
        ("Doors at 3:30 pm", "3:30", "time-local", "15:30:00"),
        ("Open 2:00-4:00 PM", "2:00", "time-local", "14:00:00"),
        ("From 9:00 PM for 12 hours", "9:00 AM", "time-local", "09:00:00"),
        ("Doors at 15:30 CET", "15:30", "time", "15:30:00+01:00"),
        ("25.12.2018 午後3:30", "25.12.2018", "date-time-local", "2018-12-25T15:30:00"),
    ],
)
def test_a_date_or_a_time_gets_back_what_stands_beside_it(source, written, kind, value):
    assert reading(source, written, kind) == (value, None)


def test_a_date_that_the_text_lacks_is_marked():
    assert reading("Date: 4 May 2005", "2005-04-04", "date", "date") == ("2005-05-04", "miscopied")
    due = reading("Date: 4 May 2005. Net 30.", "2005-06-03", "date", "due_date")
    assert due == ("2005-06-03", "not_in_source")
    assert reading("Make a person up.", "2005-06-03", "date", "born") == ("2005-06-03", None)


@pytest.mark.parametrize(
    ("source", "written", "key", "value"),
    [
        ("Paid 21 May 2020", "1 May 2020", "start", "2020-05-01"),
        ("Due: 30 days from 1 May 2020", "2020-05-31", "due", "2020-05-31"),
        ("Signed 1 May 2020. Renews on 3 June next year", "2021-06-03", "renewal", "2021-06-03"),
        ("Paid 1 July 2023, due 15 February", "15 February", "due", "2023-02-15"),
        ("the day after 1 May 2020", "1 May 2020", "date", "2020-05-01"),
        ("DOB 25/12/38", "25/12/38", "dob", "1938-12-25"),
    ],
)
def test_a_date_that_may_be_worked_out_is_kept_and_marked(source, written, key, value):
    date, reason = reading(source, written, "date", key)
    assert (date, bool(reason)) == (value, True)


def test_the_document_may_be_in_an_earlier_message_but_an_examples_date_is_no_answer():
    copies = Copies("Give me the 3 fields.", None, "Refund of 25.12.2018, total (4,310.00)")
    assert copies.read(Decimal(4310), "number", "total").found.likely[0] == -4310
    copies = Copies("Sold on 25.12.2018", None, "For example, 1 May 2020")
    assert copies.read("1 May 2020", "date", "date").found.reason == "not_in_source"
