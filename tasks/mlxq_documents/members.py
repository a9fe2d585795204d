"""Reads a file that another holds, such as an attachment or a member of an archive."""

from mlxq_documents.kinds import kind_of
from mlxq_documents.pages import Page, Pages, Reader, Skipped, TooBig, Unreadable


def member_pages(name: str, data: bytes, read: Reader, label: str = "File") -> Pages:
    """Yield its pages after a line with its name, or why it is left out. Raises `TooBig`."""
    if kind_of(name, data) == "image":
        pages = read.picture(name, data)
    else:
        pages = named(name, read.file(name, data))
    return titled(f"{label}: {name}\n", pages)


def titled(title: str, pages: Pages) -> Pages:
    for page in pages:
        if isinstance(page, Page) and page.text.strip():
            page, title = page.under(title), ""
        yield page


def named(name: str, pages: Pages) -> Pages:
    """Say in each note which file it is about. A file that cannot be read becomes a note."""
    try:
        for page in pages:
            yield Skipped(f"{name}: {page.note}") if isinstance(page, Skipped) else page
    except TooBig:
        raise
    except Unreadable as cause:
        yield Skipped(f"{name}: {cause}")
