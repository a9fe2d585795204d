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
