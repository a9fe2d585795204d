"""The share of the words that docling and markitdown expect of their test documents that we hold.

Run it as `python -m benchmarks.expected_words DOCLING MARKITDOWN`, with a checkout of each.
"""

import ast
import html
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report import print_table
from mlxq_documents.pages import Page, Unreadable
from mlxq_documents.reading import Reading

FORMATS = (".pdf", ".docx", ".pptx", ".xlsx", ".odt", ".odp", ".ods", ".xls", ".html", ".msg")


def of_docling(checkout: Path) -> Iterator[tuple[Path, str]]:
    for path in sorted(checkout.glob("tests/data/*/sources/*")):
        names = (f"{path.name}.md", f"{path.stem}.md")
        expected = [path.parents[1] / "groundtruth" / name for name in names]
        if own := next(filter(Path.exists, expected), None):
            yield path, own.read_text("utf-8")


def of_markitdown(checkout: Path) -> Iterator[tuple[Path, str]]:
    """Its tests list some phrases for each file, or have a file's whole text."""
    tests = checkout / "packages/markitdown/tests"
    for call in ast.walk(ast.parse((tests / "_test_vectors.py").read_text("utf-8"))):
        given = {each.arg: each.value for each in getattr(call, "keywords", ())}
        if "must_include" in given:
            name, phrases = (ast.literal_eval(given[key]) for key in ("filename", "must_include"))
            yield tests / "test_files" / name, "\n".join(phrases)
    for expected in sorted(tests.glob("test_files/expected_outputs/*.md")):
        yield tests / "test_files" / f"{expected.stem}.pdf", expected.read_text("utf-8")


def words_of(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold()))


def shown(markdown: str) -> str:
    """Leave out what no reader sees: comments, the targets of links, and pictures' descriptions."""
    return html.unescape(re.sub(r"(?s)<!--.*?-->|!\[.*?\]\(.*?\)|(?<=\])\(\S*?\)", " ", markdown))


def main(docling: Path, markitdown: Path) -> None:
    files, wanted, held = Counter[str](), Counter[str](), Counter[str]()
    for path, expected in (*of_docling(docling), *of_markitdown(markitdown)):
        if path.suffix in FORMATS and path.exists():
            try:
                pages = list(Reading().file(path.name, path.read_bytes()))
            except Unreadable:
                pages = []
            own = words_of(" ".join(each.text for each in pages if isinstance(each, Page)))
            words = words_of(shown(expected))
            files[path.suffix] += 1
            wanted[path.suffix] += len(words)
            held[path.suffix] += len(words & own)
    rows = [[n[1:], str(files[n]), f"{wanted[n]:,}", f"{held[n] / wanted[n]:.1%}"] for n in files]
    print_table(["format", "files", "distinct expected words", "held"], rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
