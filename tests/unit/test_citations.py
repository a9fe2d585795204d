import pytest

from mlxq.values.citations import citations_of


def quote(value, text):
    citation = citations_of(value, text, None)[""]
    assert citation is None or text[citation.start : citation.end] == citation.quote
    return citation and citation.quote


@pytest.mark.parametrize(
    ("value", "text", "expected"),
    [
        ("Dune & Co.", "Sold by Dune & Co today", "Dune & Co"),
        ("Dune & Co.", "Sold by Dune & Co. today", "Dune & Co."),
        (
            "no 4, jalan 2, 40000 alam",
            "X\nNO.4 JALAN  2,\n40000 ALAM\nTEL",
            "NO.4 JALAN  2,\n40000 ALAM",
        ),
        ("Strasse Cafe", "😀 İ Straße Cafe\u0301!", "Straße Cafe\u0301"),
        ("Harbor Tools Limited", "From Harbour Tools Limited, Leeds", "Harbour Tools Limited"),
        ("東京", "私は東京に住む", "東京"),
        ("+44 20 7946 0000", "Tel. +44 (20) 79460000", "+44 (20) 79460000"),
        ("€", "9 €", "€"),
        ("9.50", "total 9,50", "9,50"),
        (9.5, "total 9,50 EUR", "9,50"),
        (1250, "1.250 pieces", "1.250"),
        (450, "PAINT 2 450.00", "450.00"),
        (-5, "rebate -5.00", "-5.00"),
        (-7250, "Net (7,250) for the year", "(7,250)"),
        (-72.5, "Rebate -€ 72,50", "-€ 72,50"),
        (7200000, "CA 7,2 M€", "7,2 M€"),
        (12, "\u200fI bought twelve eggs", "twelve"),
        ("1999-03-16", "on the 16th day of March, 1999.", "16th day of March, 1999"),
        ("1999-03-16", "the sixteenth of March 1999", "sixteenth of March 1999"),
        (2, "sizes 1,2,3", "2"),
        (1200000, "about 1.2 million", "1.2 million"),
        (2018, "on 25.12.2018", "25.12.2018"),
        (20181225, "order 20181225", "20181225"),
        ("2018-05-28", "DATE: 28/05/18 TOTAL", "28/05/18"),
        ("2018-12-25T20:10:00Z", "at 8:10PM 25 Dec 2018.", "8:10PM 25 Dec 2018"),
        ("20:10:00", "at 8:10 pm", "8:10 pm"),
    ],
)
def test_a_value_is_cited_in_the_spelling_that_its_source_has(value, text, expected):
    assert quote(value, text) == expected


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (29, "Ada is 36."),
        (5, "15.00, 5.25 and 0.5"),
        (12, "on 25/12/2018"),
        (-5, "5 pieces"),
        *((45, text) for text in ("Rebate -45.00", "Net (45.00)", "45.00-", "$45 million", "45k")),
        ("45.00", "Rebate -45.00"),
        *((1, text) for text in ("Page: 1 / 1", "Page 1 of 2", "Tax id 12-1-9", "A1", "ref AB-1")),
        *((7, text) for text in ("on 15/07", "at 7:15", "7 May 2020", "17714/7/T0382")),
        (234.56, "1 234,56"),
        *(("12", text) for text in ("on 25/12/2018", "at 12:30", "INV-12")),
        (500, "5.00"),
        ("5.00", "15.00 or 500"),
        ("5", "5.25"),
        ("Ann", "Joanna"),
        ("Ada", "a day"),
        ("Invoice 20418", "Invoice 20419"),
        ("Harbour Tools", "Harbour Hotel"),
        ("2018-12-26", "25.12.2018"),
        ("2018-12-25T11:00:00Z", "25.12.2018 10:15"),
        *((value, "true null []") for value in (True, None, [], "")),
    ],
)
def test_a_value_that_the_source_does_not_hold_is_not_cited(value, text):
    assert quote(value, text) is None


def test_a_long_passage_is_cited_whole_despite_a_slip():
    passage = " ".join(f"clause {word} applies" for word in "abcdefghijklmnopqrstuvwxyz")
    assert quote(passage.replace("e m applies", "e m apply"), f"Start. {passage}. End.") == passage


def test_of_several_places_the_one_after_the_key_or_beside_its_neighbours_is_cited():
    text = "Tea 2 4.00\nCake 1 4.00\nPie 2 0.00\nCash 8.00\nTotal 8.00"
    items = [{"name": "Cake", "price": 4}, {"name": "Pie", "count": 2}]
    citations = citations_of({"total": 8, "items": items}, text, None)
    lines = {pointer: text.count("\n", 0, at.start) for pointer, at in citations.items()}
    assert list(lines.values()) == [4, 1, 1, 2, 2]


def lines_cited(items, text):
    citations = citations_of(items, text, None).values()
    return [at and text.count("\n", 0, at.start) for at in citations]


def test_an_items_numbers_are_cited_on_its_own_line_or_not_at_all():
    text = "Table 1\nGuests 7\nTea 2 7.00\nCake 4.00\nPie 1 7.00\nService 1"
    items = [{"qty": 1, "name": "Pie", "amount": 7}, {"qty": 1, "name": "Cake", "amount": 7}]
    assert lines_cited(items, text) == [4, 4, 4, None, 3, None]


def test_an_item_may_go_on_over_lines_of_figures_or_of_its_own_fields():
    items = [{"name": "Tea", "qty": 2, "price": 3}, {"name": "Pie", "qty": 3, "price": 2}]
    assert lines_cited(items, "Tea\n2 x 3.00\nPie\n3 x 2.00") == [0, 1, 1, 2, 3, 3]
    blocks = "Name: Tea\nQty: 2\nPrice: 3\n\nName: Pie\nQty: 3\nPrice: 2"
    assert lines_cited(items, blocks) == [0, 1, 2, 4, 5, 6]


def test_of_two_lines_with_one_name_an_item_gets_that_with_its_figures():
    items = [{"name": "Tea", "price": 5}, {"name": "Tea", "price": 4}]
    assert lines_cited(items, "Tea 4.00\nTea 5.00") == [1, 1, 0, 0]


def test_only_a_year_is_cited_at_a_date():
    citations = citations_of({"year": 2018, "total": 2018}, "on 25.12.2018", None)
    assert (citations["/year"].quote, citations["/total"]) == ("25.12.2018", None)
