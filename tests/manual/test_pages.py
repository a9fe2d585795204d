"""The manual's commands work, its links lead somewhere, and its generated parts are current."""

import csv
import json
import re
import sqlite3

import openpyxl
import pytest
import typer.main

from mlxq_api.cli.main import app
from scripts import reference
from tests.manual.reader import Reader
from tests.support import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def links_of(page):
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in links]


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in links_of(page):
            assert target.exists(), (page, target)
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in anchors, (page, target)


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(PAGES) - {target for target, _ in links_of(index)} <= {index, ROOT / "README.md"}


def test_the_generated_parts_are_those_of_the_code():
    for page, text in reference.pages().items():
        assert page.read_text() == text, f"run `make docs`, since {page.name} is out of date"


def test_every_command_and_flag_has_help():
    for name, command in reference.commands(typer.main.get_command(app), "mlxq"):
        assert command.help, name
        assert [each.name for each in command.params if not (each.help or each.hidden)] == [], name


def follow(page, folder):
    said = []
    Reader(folder, lambda command, output: said.append(f"$ {command}\n{output}")).follow(
        ROOT / f"{page}.md"
    )
    print(*said)
    return "".join(said)


def rows_of(workbook):
    header, *rows = openpyxl.load_workbook(workbook).active.values
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.long
def test_the_readme(tmp_path):
    assert re.search("The answer is (yes|no)", follow("README", tmp_path))
    prices = [row["price"] for row in rows_of(tmp_path / "ads.xlsx")]
    assert [isinstance(price, int | float) for price in prices] == [True] * 8


@pytest.mark.long
def test_the_example_of_documents_writes_a_row_for_each_item(tmp_path):
    page = (ROOT / "docs/reference/documents.md").read_text()
    Reader(tmp_path).run(re.search("```sh\n(.*?)```", page, re.DOTALL)[1])
    rows = rows_of(tmp_path / "invoices.xlsx")
    assert [(r["items.name"], r["items.qty"], r["total"], r["ocr"]) for r in rows[::2]] == [
        ("Coffee", 2, 9.5, True),
        ("Mooring rope", 2, 164.25, False),
        ("Poster", 40, 1285.5, False),
    ]
    assert rows[-1]["total_source"].startswith("p. 2: ")


@pytest.mark.long
def test_the_tutorial_of_a_celery_app(tmp_path):
    said = follow("docs/tutorials/celery-app", tmp_path)
    (saved,) = map(json.loads, (tmp_path / "saved.jsonl").read_text().splitlines())
    assert saved == {"ticket": 101, "team": "billing"}
    assert "Total: 164.25, on page 1" in said
    assert "Upload 7 failed as document_unreadable" in said
    assert "Stopped: revoked" in said


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_the_tutorial_of_invoices(tmp_path):
    follow("docs/tutorials/invoices", tmp_path)
    summary = json.loads((tmp_path / "learned/summary.json").read_text())
    assert summary["after"]["accuracy"]["value"] > summary["before"]["accuracy"]["value"]
    with (tmp_path / "signed.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), any(row["confirmed"] for row in rows)) == (120, True)


@pytest.mark.long
def test_the_tutorial_of_several_macs(tmp_path):
    said = follow("docs/tutorials/several-macs", tmp_path)
    assert "9 of 9 rows succeeded" in said
    assert {"mlxq-helper-1", "mlxq-helper-2"} <= set(re.findall(r"mlxq-helper-\d", said))


@pytest.mark.long
@pytest.mark.parametrize("page", ["spreadsheet", "classify-tickets", "describe-fields"])
def test_a_page_on_extracting(tmp_path, page):
    assert "rows succeeded" in follow(f"docs/how-to/{page}", tmp_path)


@pytest.mark.long
def test_the_page_on_backfilling(tmp_path):
    assert "0 tickets have no team" in follow("docs/how-to/backfill", tmp_path)
    teams = sqlite3.connect(tmp_path / "shop.db").execute("SELECT team FROM tickets").fetchall()
    assert (len(teams), all(team for (team,) in teams)) == (9, True)
