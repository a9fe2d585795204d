"""A message as a mail program shows it, whichever format it was stored in."""

import codecs
from dataclasses import dataclass, field

from mlxq_documents.members import member_pages, named, titled
from mlxq_documents.pages import LINKED, MAX_NESTING, TOO_DEEP, Page, Pages, Reader, Skipped, TooBig

HEADERS = ("From", "To", "Cc", "Bcc", "Date", "Subject")


@dataclass
class Letter:
    headers: dict[str, str] = field(default_factory=dict)
    body: list[Page | Skipped] = field(default_factory=list)
    attachments: list[tuple[str, "bytes | Letter"]] = field(default_factory=list)

    def pages(self, read: Reader, depth: int = 0) -> Pages:
        """`depth` counts the messages around this one in the same file."""
        if depth > MAX_NESTING:
            raise TooBig(TOO_DEEP)
        read.unpack(len(self.attachments), 0)
        lines = [f"{name}: {self.headers[name]}" for name in HEADERS if self.headers.get(name)]
        texts = ["\n".join(lines), *(part[0].strip() for part in self.body if _is_typed(part))]
        if text := "\n\n".join(filter(None, texts)):
            yield Page(text)
        yield from (part for part in self.body if not _is_typed(part))
        for name, content in self.attachments:
            try:
                if isinstance(content, Letter):
                    inner = named(name, content.pages(read, depth + 1))
                    yield from titled(f"Attachment: {name}\n", inner)
                else:
                    yield from member_pages(name, content, read, "Attachment")
            except TooBig as cause:
                yield Skipped(f"{name}: {cause}")


def html_body(html: str, read: Reader) -> Pages:
    """The byte-order mark overrules any charset that the page names, as it is decoded already."""
    if html.strip():
        pages = read.file("body.html", codecs.BOM_UTF8 + html.encode())
        yield from named("the body", (page for page in pages if not _is_about_links(page)))


def _is_about_links(part: Page | Skipped) -> bool:
    """A tracking pixel need not state its size, so no linked picture of a body is named."""
    return isinstance(part, Skipped) and part.note.startswith(LINKED)


def _is_typed(part: Page | Skipped) -> bool:
    return isinstance(part, Page) and not (part.is_from_ocr or part.image)
