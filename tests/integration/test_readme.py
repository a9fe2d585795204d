"""The README's examples, against `mlxq up` with a real model."""

import os
import re
import subprocess
import sys

import openpyxl
import pytest

from examples.servers import child
from mlxq_api.processes import free_port
from tests.models import smol_folder
from tests.support import MLXQ, ROOT


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


@pytest.mark.long
def test_the_python_examples_print_their_answers(tmp_path):
    redis, api, log = free_port(), free_port(), tmp_path / "up.log"
    command = [
        MLXQ,
        "up",
        "--model",
        str(smol_folder()),
        f"--data={tmp_path}/data",
        f"--redis-port={redis}",
    ]
    command += [f"--port={api}", f"--flower-port={free_port()}"]
    with child(command, log, lambda: b"Try:" in log.read_bytes()):
        programs = (
            b.replace(":6379", f":{redis}").replace(":8000", f":{api}") for b in blocks("python")
        )
        age, sky, hello = (
            subprocess.check_output([sys.executable, "-c", p], text=True) for p in programs
        )
    assert age == "36\n"
    assert sky in ("yes\n", "no\n")
    assert "hello" in hello.lower()


def table_from(tmp_path, output):
    """Run the command that writes a workbook, and return its rows."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (command,) = (block for block in blocks("sh") if output in block)
    env = {**os.environ, "MLXQ_MODEL": str(smol_folder())}
    subprocess.run(command.replace("mlxq", MLXQ, 1), shell=True, cwd=tmp_path, env=env, check=True)
    header, *rows = openpyxl.load_workbook(tmp_path / output).active.values
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.long
def test_the_spreadsheet_example_writes_a_row_for_each_ad(tmp_path):
    rows = table_from(tmp_path, "ads.xlsx")
    assert len(rows) == 8
    assert all(isinstance(row["price"], int | float) for row in rows)


@pytest.mark.long
def test_the_documents_example_writes_a_row_for_each_item(tmp_path):
    rows = table_from(tmp_path, "invoices.xlsx")
    assert [
        (row["items.name"], row["items.qty"], row["total"], row["ocr"]) for row in rows[::2]
    ] == [
        ("Coffee", 2, 9.5, True),
        ("Mooring rope", 2, 164.25, False),
        ("Poster", 40, 1285.5, False),
    ]
    assert rows[-1]["total_source"].startswith("p. 2: ")


def test_every_link_in_the_docs_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
                ]
