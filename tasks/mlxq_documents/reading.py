"""Reads one file, and through it the files and the pictures that it holds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePath

from mlxq_documents import formats
from mlxq_documents.command import run_command
from mlxq_documents.kinds import TEXT_SUFFIXES, kind_of
from mlxq_documents.pages import MAX_NESTING, Options, Page, Pages, Unreadable


@dataclass(frozen=True)
class Reading:
    options: Options = Options()  # noqa: RUF009
    ocr: Callable[[str, Callable[[], Page]], Page] = lambda digest, read: read()
    depth: int = -1

    def file(self, name: str, data: bytes) -> Pages:
        """Yield a file's pages, or raise `Unreadable`."""
        return replace(self, depth=self.depth + 1)._pages(name, data)  # noqa: SLF001

    def picture(self, name: str, data: bytes) -> Pages:
        from mlxq_documents.scans import picture_pages

        return picture_pages(name, data, self)

    def _pages(self, name: str, data: bytes) -> Pages:
        if not data.strip():
            raise Unreadable("it is empty")
        if self.depth > MAX_NESTING:
            raise Unreadable(f"it is attached more than {MAX_NESTING} levels deep")
        kind, has_begun, command = kind_of(name, data), False, self.options.command
        try:
            if command and kind == "text" and PurePath(name).suffix.lower() not in TEXT_SUFFIXES:
                raise Unreadable(formats.UNKNOWN)
            for page in formats.pages_of(kind, data, self):
                has_begun = True
                yield page
        except Exception as error:  # Each library has errors of its own for a damaged file.
            if command and not has_begun:
                yield from formats.text_pages(run_command(command, data, name, self.depth > 0))
            elif isinstance(error, Unreadable):
                raise
            else:
                cause = f"{type(error).__name__}: {str(error).partition(' <')[0]:.200}"
                problem = f"it is damaged, or is not {formats.NAMES[kind]} ({cause})"
                raise Unreadable(problem) from None
