"""The order in which a PDF's words are read, and the files and forms that it holds."""

import pytest

from mlxq_documents.layout.boxes import Box
from mlxq_documents.layout.lines import in_reading_order
from mlxq_documents.pages import Page, Unreadable
from tests import documents as make
from tests.documents_pdf.reading import by_hand, changed, pages, read, rows, stream, words


def test_a_table_keeps_its_columns_on_pages_that_lack_its_heading():
    data = make.pdf(
        lambda c: rows(c, ["Entry", "Out", "In", "Balance"], ["Rent", "70.00", "", "30.00"]),
        lambda c: rows(c, ["Wages", "", "50.00", "80.00"], ["Refund", "", "5.00", "85.00"]),
        lambda c: rows(c, ["Fee", "5.00", "", "80.00"]),
    )
    assert read(data)[0][1:] == [
        *("Rent 70.00 _ 30.00", "Wages _ 50.00 80.00"),
        *("Refund _ 5.00 85.00", "Fee 5.00 _ 80.00"),
    ]


def test_a_label_with_a_colon_has_no_empty_cells_before_its_value():
    table = ["Item", "Qty", "Price"], ["Rope", "2", "9.00"], ["Total:", "", "18.00"]
    assert read(make.pdf(lambda canvas: rows(canvas, *table)))[0][-1] == "Total: 18.00"


def test_numbered_clauses_in_two_columns_are_read_column_by_column():
    def draw(canvas):
        for number in range(8):
            x, y = 40 + 280 * (number // 4), 700 - 30 * (number % 4)
            canvas.drawString(x, y, f"{number + 1}.")
            canvas.drawString(x + 25, y, "The guest shall keep the room in")
            canvas.drawString(x + 25, y - 14, f"good order as rule {number + 1} lays down")

    lines = read(make.pdf(draw))[0]
    assert [line[0] for line in lines[::2]] == [line.split()[4] for line in lines[1::2]]
    assert [line[0] for line in lines[::2]] == list("12345678")


def test_a_right_to_left_table_has_each_label_before_its_value():
    cells = [("7.00", 50, 0), ("הנחה", 300, 0), ("9.00", 50, 14), ("סכום", 300, 14)]
    boxes = [Box(Page(text), x, y, x + 40, y + 12) for text, x, y in cells]
    assert in_reading_order(boxes).text == "הנחה  7.00\nסכום  9.00"


@pytest.mark.parametrize("angle", [0, 35])
def test_a_watermark_follows_the_table_that_it_crosses(angle):
    def draw(canvas):
        canvas.saveState()
        canvas.translate(120, 660)
        canvas.rotate(angle)
        canvas.setFillGray(0.8)
        canvas.setFontSize(60)
        canvas.drawString(0, 0, "COPY")
        canvas.restoreState()
        rows(canvas, *make.TABLE)

    assert read(make.pdf(draw)) == ([*map(" ".join, make.TABLE), "COPY"], [])


@pytest.mark.parametrize("turn", [90, 180, 270])
def test_a_tick_stays_by_its_label_on_a_turned_page(turn):
    def draw(canvas):
        rows(canvas, ["Paid"], ["Late"])
        canvas.acroForm.checkbox(checked=True, x=100, y=699, size=12)
        canvas.acroForm.checkbox(checked=False, x=100, y=681, size=12)

    data = changed(make.pdf(draw), lambda document: document[0].set_rotation(turn))
    assert read(data)[0] == ["Paid [x]", "Late [ ]"]


@pytest.mark.parametrize("note", ["/Link", "/Square/C[1 0 0]"])
def test_a_page_that_inherits_its_size_is_read_whole_despite_an_annotation(note):
    content = words(60, 1150, "Top") + words(780, 40, "Corner")
    data = by_hand(content, f"/Annots[<</Subtype{note}/Rect[5 5 20 20]>>]", size="0 0 842 1190")
    assert read(data) == (["Top", "Corner"], [])


def test_the_files_that_a_pdf_holds_follow_its_pages():
    def attach(document):
        files = {"bill.pdf": make.pdf("Due 8.40"), "bill.xml": b"<a/>", "plan.dwg": b"\0\1"}
        for name, data in files.items():
            document.new_attachment(name).set_data(data)

    lines, notes = read(changed(make.pdf("Cover"), attach))
    assert lines == ["Cover", "Attachment: bill.pdf", "Due 8.40"]
    assert [note.partition(":")[0] for note in notes] == ["bill.xml", "plan.dwg"]


def test_a_form_that_only_adobe_shows_is_refused():
    catalog = "/NeedsRendering true/AcroForm<</Fields[]/XFA 5 0 R>>"
    with pytest.raises(Unreadable, match="XFA form"):
        read(by_hand(words(60, 700, "Please wait"), catalog=catalog, more=[stream("<xdp/>")]))


@pytest.mark.parametrize("margin", [0, 25])
def test_a_table_keeps_its_columns_past_a_footer_a_header_and_another_margin(margin):
    xs = 60, 130, 300, 380, 460

    def first(canvas):
        rows(canvas, ["Day", "Entry", "Out", "In", "Balance"], xs=xs)
        rows(canvas, ["Town Bank", "Branch 12", "Page 1"], xs=(60, 250, 510), top=40)

    def second(canvas):
        rows(canvas, ["A. Smith", "Account 77", "May"], xs=(60, 210, 420), top=780)
        table = ["3", "Gift", "", "20.00", "70.00"], ["4", "Fee", "5.00", "", "65.00"]
        rows(canvas, *table, xs=[x + margin for x in xs])

    assert read(make.pdf(first, second))[0][-2:] == ["3 Gift _ 20.00 70.00", "4 Fee 5.00 _ 65.00"]


def test_a_word_that_is_drawn_letter_by_letter_is_one_word():
    def draw(canvas):
        rows(canvas, *[["70.00"]] * 4)
        for at, letter in enumerate(text := "1100 billion"):
            canvas.drawString(300 + canvas.stringWidth(text[:at]), 700, letter)

    assert read(make.pdf(draw))[0][0] == "70.00 1100 billion"


@pytest.mark.parametrize("size", [10, 12])
def test_a_raised_digit_stands_apart_though_it_is_hardly_smaller(size):
    data = by_hand(f"BT/F 12 Tf 60 700 Td(Fee 500)Tj/F {size} Tf 4 Ts(1)Tj ET")
    assert read(data)[0] == ["Fee 500 1"]


def test_a_large_first_letter_leaves_its_lines_in_order():
    def draw(canvas):
        canvas.setFontSize(54)
        canvas.drawString(60, 664, "T")
        canvas.setFontSize(12)
        rows(canvas, ["he guest shall pay"], ["on the first day"], ["of each month"], xs=[95])

    assert read(make.pdf(draw))[0] == ["T he guest shall pay", "on the first day", "of each month"]


def test_a_large_pale_amount_is_no_watermark():
    def draw(canvas):
        rows(canvas, ["Total"], [], [], ["Thank you for your order"])
        canvas.setFillGray(0.6)
        canvas.setFontSize(36)
        canvas.drawString(200, 700, "365.00")

    assert read(make.pdf(draw))[0] == ["Total 365.00", "Thank you for your order"]


@pytest.mark.parametrize(("hang", "stretch"), [(0, 0), (20, 0), (20, 9)])
def test_justified_clauses_with_hanging_numbers_and_short_ends_keep_their_columns(hang, stretch):
    def draw(canvas):
        for number in range(8):
            x, y = 50 + 280 * (number // 4), 700 - 60 * (number % 4)
            canvas.drawString(x - hang, y, f"1{number}. Rule")
            canvas.drawString(x, y - 14, "The guest shall keep the room in", wordSpace=stretch)
            canvas.drawString(x, y - 28, "good order as it says in the rule", wordSpace=stretch)
            canvas.drawString(x, y - 42, f"above, 1{number}.")

    lines = read(make.pdf(draw))[0]
    assert lines[::4] == [f"1{number}. Rule" for number in range(8)]
    assert lines[3::4] == [f"above, 1{number}." for number in range(8)]


@pytest.mark.parametrize(
    ("lines", "padding"), [(["Ref 1"], 8), (["Ref 1"], 0), (["Ref 1", "Leeds"], 8)]
)
def test_a_wrapped_cell_stays_with_the_cells_that_are_centred_beside_it(lines, padding):
    def draw(canvas):
        for number, payee in enumerate(["Grocer", "Garage"]):
            top = 700 - number * (14 * (len(lines) + 1) + padding)
            for at, line in enumerate([payee, *lines]):
                canvas.drawString(200, top - 14 * at, line)
            rows(canvas, ["1 May", f"{number + 1}0.00"], xs=(60, 400), top=top - 7 * len(lines))

    rest, data = " ".join(lines), make.pdf(draw)
    assert read(data)[0] == [f"1 May Grocer {rest} 10.00", f"1 May Garage {rest} 20.00"]
    (page,), _ = pages(data)
    (payee,), (ref,) = (page.boxes(at := page.text.index(e), at + 3) for e in ("Grocer", "Ref"))
    assert (ref[0], ref[1] > payee[1] + 0.01) == (payee[0], True)


def test_rows_beside_a_cell_that_spans_them_stay_apart():
    def draw(canvas):
        rows(canvas, ["Tea", "2.00"], ["Cake", "3.00"], xs=(200, 300))
        rows(canvas, ["1 May", "5.00"], xs=(60, 400), top=691)

    assert {"Tea 2.00", "Cake 3.00"} <= set(read(make.pdf(draw))[0])
