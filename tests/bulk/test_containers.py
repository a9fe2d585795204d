"""Archives, mailboxes and linked folders, and the limits on what they hold."""

import gzip
import io
import tarfile
import zipfile

import pytest

from mlxq.errors import SetupError
from mlxq_documents import archives, reading
from mlxq_documents.kinds import kind_of
from mlxq_documents.pages import ENCRYPTED, Options, Page, Skipped, Unreadable
from mlxq_documents.reading import Reading
from tests import documents as make


def pages(name, data, **options):
    return list(Reading(Options(**options)).file(name, data))


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def tarred(files, mode="w"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, data in files.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: tarred(files, "w:gz")])
def test_each_member_follows_its_name_or_is_named_as_left_out(pack):
    inner = zipped({"b.txt": b"Two", "c.bin": b"\0\1"})
    files = {"word/a.txt": b"One", "__MACOSX/word/._a.txt": b"\0\5", "in.zip": inner}
    assert pages("download", pack(files)) == [
        Page("File: word/a.txt\nOne", words=[]),
        Page("File: in.zip\nFile: b.txt\nTwo", words=[]),
        Skipped("in.zip: c.bin: mlxq does not know its format; see --convert"),
    ]


@pytest.mark.parametrize(
    ("name", "encoding", "flag"),
    [("請求書.txt", "cp932", None), ("請求書.txt", "utf-8", None), ("Счёт.txt", "cp866", "cp866")],
)
def test_a_name_without_the_utf8_flag_is_decoded(name, encoding, flag):
    stand_in = "x" * len(raw := name.encode(encoding))
    data = zipped({stand_in: b"One"}).replace(stand_in.encode(), raw)
    assert pages("a.zip", data, encoding=flag)[0].text == f"File: {name}\nOne"


def test_an_encrypted_or_damaged_member_costs_only_itself():
    data = bytearray(zipped({"a.txt": b"One", "b.txt": b"Two", "c.txt": b"Three"}))
    data[data.index(b"PK\1\2") + 8] |= 1
    data[data.index(b"b.txt") + 5] ^= 0xFF
    first, second, third = pages("a.zip", bytes(data))
    assert (first.note, second.note) == (f"a.txt: {ENCRYPTED}", "b.txt: it is damaged")
    assert third.text.endswith("Three")


def nested(depth):
    return zipped({"a.zip": nested(depth - 1)} if depth else {"a.txt": b"a"})


def padded_docx():
    with zipfile.ZipFile(file := io.BytesIO(make.docx()), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/padding.xml", bytes(3_000_000))
    return file.getvalue()


OVER = {
    "big.zip": (lambda: zipped({"a.txt": bytes(3_000_000)}), "unpacks to more"),
    "sum.zip": (lambda: zipped(dict.fromkeys("abc", zipped({"a": bytes(10**6)}))), "unpacks to"),
    "many.zip": (lambda: zipped(dict.fromkeys(map(str, range(10_001)), b"")), "10,000 files"),
    "wide.zip": (
        lambda: zipped(dict.fromkeys("ab", zipped(dict.fromkeys(map(str, range(5001)), b"")))),
        "10,000 files",
    ),
    "deep.zip": (lambda: nested(11), "10 levels"),
    "big.docx": (padded_docx, "unpacks to more"),
    "big.txt.gz": (lambda: gzip.compress(bytes(3_000_000)), "unpacks to more"),
    "a.7z": (lambda: b"7z\xbc\xaf\x27\x1c\0", "7z archive"),
    "a.rar": (lambda: b"Rar!\x1a\x07\0", "RAR archive"),
    "torn.zip": (lambda: zipped({"a.txt": b"a"})[:40], "damaged, or is not an archive"),
}


@pytest.mark.parametrize("name", OVER)
def test_an_archive_over_a_limit_is_refused_whole(name, monkeypatch):
    monkeypatch.setattr(reading, "MAX_UNPACKED", 2_500_000)
    data, cause = OVER[name]
    with pytest.raises(Unreadable, match=cause):
        pages(name, data())


def test_each_file_of_a_run_has_the_limits_to_itself(monkeypatch):
    monkeypatch.setattr(reading, "MAX_UNPACKED", 5)
    monkeypatch.setattr(archives, "MAX_BYTES", 3)
    read, data = Reading(), zipped({"a.txt": b"four"})
    for _ in range(2):
        assert "a.txt: it has more than the limit" in next(read.file("a.zip", data)).note


def test_mail_outlives_an_attachment_that_is_over_a_limit():
    first, skipped = pages("a.eml", make.eml(a_zip=nested(11)))
    assert first.text.endswith("See the attachment.")
    assert skipped.note.startswith("a.zip: it holds files more than the limit")


MBOX = (
    b"From zoe@example.com Mon Mar  2 10:00:00 2026\nSubject: One\n\n>From here\n\nFrom there\n\n"
    b"From - Tue Mar  3 10:00:00 2026\nSubject: Two\n\nBye\n"
)


@pytest.mark.parametrize(("name", "end"), [("a.mbox", b"\r"), ("Inbox", b"\n")])
def test_each_message_of_a_mailbox_is_a_page(name, end):
    texts = [page.text for page in pages(name, MBOX.replace(b"\n", end))]
    assert texts == ["Subject: One\n\nFrom here\n\nFrom there", "Subject: Two\n\nBye"]


@pytest.mark.parametrize(("name", "data"), [("a.mbox", MBOX), ("a.zip", zipped({"a": b"Bye"}))])
def test_a_container_by_itself_is_a_document(run, lines, name, data):
    run(name, data)
    assert lines()[0]["output"].endswith("Bye")


def test_a_compressed_table_is_not_taken_for_one_document(run):
    with pytest.raises(SetupError, match="unpack it first"):
        run("a.csv.gz", gzip.compress(b"text\na\n"))


def test_an_office_file_is_told_by_what_it_holds():
    files = [make.docx(), make.pptx(), make.xlsx([["a"]]), make.xls([["a"]]), make.ods([["a"]])]
    kinds = [kind_of("a.zip", data) for data in files]
    assert kinds == ["word", "slides", "xlsx", "workbook", "workbook"]


@pytest.mark.parametrize("given", ["in", "in/**/*.txt"])
def test_a_linked_folder_gives_rows_and_a_broken_link_fails(run, lines, tmp_path, caplog, given):
    for folder in ("in", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "elsewhere/a.txt").write_text("One")
    for link, target in {"in/linked": "elsewhere", "in/up": ".", "in/b.txt": "gone"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "in")
    run(given)
    found = [(line["input"]["file"], line["output"]) for line in lines()]
    assert found == [("b.txt", None), ("linked/a.txt", "One")]
    assert caplog.text.count("links to a folder that it is in") == 2


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("お支払いの金額は五千円です", "cp932"),
        ("Счёт на оплату услуг", "cp1251"),
        ("发票的总金额是五千元", "gb18030"),
        ("청구서의 합계 금액입니다", "cp949"),
        ("Grüße aus Köln", "cp1252"),
        ("Grüße aus Köln", "utf-16-le"),
    ],
)
def test_tables_text_and_mail_are_decoded_alike(run, lines, text, encoding):
    run("in.csv", f"text\n{text}\n".encode(encoding))
    assert lines()[0]["output"] == text
    assert pages("a.txt", text.encode(encoding)) == [Page(text)]
    if encoding != "utf-16-le":
        assert pages("a.eml", b"To: a\n\n" + text.encode(encoding))[0].text.endswith(text)


def test_the_flag_decodes_only_what_declares_no_charset():
    declared = "Content-Type: text/plain; charset=koi8-r\n\nСчёт".encode("koi8-r")
    files = {"a.txt": "Łódź".encode("cp1250"), "b.txt": "é".encode("utf-8-sig"), "c.eml": declared}
    found = pages("a.zip", zipped(files), encoding="cp1250")
    assert [page.text.split()[-1] for page in found] == ["Łódź", "é", "Счёт"]


def test_a_stray_nul_does_not_cost_a_text_file(run, lines):
    run("a.txt", b"Total 9.50\0\n", format="document")
    assert lines()[0]["output"].strip() == "Total 9.50"
