"""Round trips through a real LibreOffice."""

import shutil
import subprocess

import openpyxl
import pytest

import mlxq
from tests.bulk.tables import column, edit, read

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed"),
]

TEXTS = [
    *("+441134960000", "+44 113 496 0000", "12:30", "12:30:45", "25:10", "3 pm", "(5)", "5-"),
    *("123456789012345678", "007", "1.50", ".5", "1e5", "1E-7", "5%", "12.5 %", "$5", "$1,200.5"),
    *("1,000", "1,5", "1.000,50", "-0", "1/2", "1 1/2", "3-4", "1.2.3", "Mar 5", "5 March 2026"),
    *("03/04/2026", "25.12.2018", "2026-03-04", "2026-03-04T10:30:00", "2026-03", "12/2026", "€5"),
    *("true", "FALSE", "=1+1", "-x", "@a", "'quoted", " spaced ", "two\nlines", "Łódź 語", "#N/A"),
    "page\ffeed",
]
SCHEMA = "code, n:int, x:float, on:date, ok:bool, tags:str[]"
INTEGERS = [5, 123456789012345678, -1125]
FLOATS = [1.125, 0.1 + 0.2, 1e-7, 1234567.891, 1e22, 2.0]
LOCALE = """<oor:items xmlns:oor="http://openoffice.org/2001/registry">
<item oor:path="/org.openoffice.Setup/L10N">
<prop oor:name="ooSetupSystemLocale"><value>{}</value></prop></item></oor:items>"""


@pytest.fixture(scope="module")
def resave(tmp_path_factory):
    folder = tmp_path_factory.mktemp("office")

    def resave(path, locale=None):
        """Without a locale it has its defaults, under which it may misread UTF-8."""
        (profile := folder / str(locale) / "user").mkdir(parents=True, exist_ok=True)
        (profile / "registrymodifications.xcu").write_text(LOCALE.format(locale or "en-US"))
        command = ["soffice", f"-env:UserInstallation={profile.parent.as_uri()}", "--headless"]
        if locale:  # The last option has it look for dates, times and the like.
            before = ord(";" if b";" in path.read_bytes()[:20] else ",")
            command.append(f"--infilter=CSV:{before},34,76,1,,0,false,true")
        separator = ord(";" if locale in ("de-DE", "fr-FR") else ",")
        form = (
            "xlsx"
            if path.suffix == ".xlsx"
            else f"csv:Text - txt - csv (StarCalc):{separator},34,76"
        )
        subprocess.run(
            [*command, "--convert-to", form, "--outdir", folder, path], check=True, timeout=200
        )
        shutil.move(folder / path.name, path)

    return resave


@pytest.mark.parametrize(
    ("name", "locale"),
    [
        ("out.xlsx", None),
        *(("out.csv", each) for each in (None, "en-US", "en-GB", "de-DE", "fr-FR")),
    ],
)
def test_a_plain_save_has_no_edit_and_hides_none(runner, tmp_path, resave, name, locale):
    def answer(job):
        at = int(job.prompt)
        numbers = {"n": INTEGERS[at % 3], "x": FLOATS[at % 6], "on": f"2026-03-{at % 28 + 1:02}"}
        return {"code": TEXTS[at], **numbers, "ok": at % 2 == 0, "tags": [TEXTS[at]]}

    runner.answer, path = answer, tmp_path / name
    mlxq.extract(
        [{"text": str(at), "other": text} for at, text in enumerate(TEXTS)], path, schema=SCHEMA
    )
    before = read(path)
    resave(path, locale)
    saved = read(path)
    mlxq.export(path, tmp_path / "check.jsonl")
    pairs = zip(before, saved, read(path), strict=True)
    assert [
        (a[n], b[n]) for a, b, row in pairs for n in (row.get("edited") or "").split(", ") if n
    ] == []
    edit(path, {0: {"code": "mine", "n": 6, "approved": "ok"}})
    resave(path, locale)
    tally = mlxq.export(path, tmp_path / "check.jsonl").tally
    assert (tally.approved, column(path, "edited")) == (1, ["code, n"] + [None] * (len(TEXTS) - 1))
    assert column(path, "code")[1:] == [row["code"] for row in before[1:]]


def test_formulas_compute_the_same_after_the_rows_have_moved(run, runner, tmp_path, resave):
    runner.answer = lambda job: {"name": job.prompt, "count": len(job.prompt)}
    run("in.csv", "text\nAsh\nBirch\n", "out.xlsx", schema="name, count:int")
    book = openpyxl.load_workbook(path := tmp_path / "out.xlsx")
    for at, cell in {
        "G1": "check",
        **{f"G{n}": f'=IF(B{n}="Birch","OK","DIFF")' for n in (2, 3)},
    }.items():
        book.active[at] = cell
    book.create_sheet("Sums")["A1"] = "=SUM(Extracted!C2:C3)"
    book.save(path)
    resave(path)
    mlxq.export(path, tmp_path / "all.csv")
    assert column(tmp_path / "all.csv", "check") == ["DIFF", "OK"]
    run("in.csv", "text\nBirch\nFir\nAsh\n", "out.xlsx", schema="name, count:int", update=True)
    resave(path)
    book = openpyxl.load_workbook(path, data_only=True)
    assert ([cell.value for cell in book.active["G"]], book["Sums"]["A1"].value) == (
        ["check", "OK", "DIFF", "DIFF"],
        11,
    )
    assert book.active.column_dimensions["F"].hidden
