"""Reads HTML as a browser would show it, with inscriptis. Nothing that it links to is fetched."""

import re

import lxml.html
from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.html_engine import Inscriptis
from inscriptis.model.config import ParserConfig
from w3lib.encoding import html_to_unicode

from mlxq.bulk.documents.pages import Page, Pages

_UNSEEN = "//template | //svg | //noscript | //*[@hidden]"


def html_pages(data: bytes, content_type: str | None = None) -> Pages:
    _, html = html_to_unicode(content_type, data)
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    tree = lxml.html.document_fromstring(html.encode() + b"<p>", parser)
    for element in tree.xpath(_UNSEEN):
        element.drop_tree()
    text = Inscriptis(tree, ParserConfig(css=CSS_PROFILES["strict"])).get_text()
    # The library pads a table's cells with spaces, each of which would cost tokens.
    lines = (re.sub(r"\s{2,}", "  ", line.strip()) for line in text.splitlines())
    yield Page(re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip())
