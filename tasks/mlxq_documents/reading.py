"""Reads one file, and through it the files and the pictures that it holds."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from mlxq_documents import formats
from mlxq_documents.command import run_command
from mlxq_documents.kinds import TEXT_SUFFIXES, kind_of
from mlxq_documents.pages import (
    MAX_MEMBERS,
    MAX_NESTING,
    MAX_UNPACKED,
    TOO_DEEP,
    TOO_MANY,
    Options,
    Pages,
    TooBig,
    Unreadable,
)


@dataclass
class _Unpacked:
    files: int = 0
    size: int = 0


@dataclass(frozen=True)
class Reading:
    options: Options = Options()  # noqa: RUF009
    ocr: Callable[[str, Callable[[], str]], str] = lambda digest, read: read()
    depth: int = -1
    _unpacked: _Unpacked = field(default_factory=_Unpacked)

    def file(self, name: str, data: bytes) -> Pages:
        """Yield a file's pages, or raise `Unreadable`."""
        unpacked = self._unpacked if self.depth >= 0 else _Unpacked()
        inner = replace(self, depth=self.depth + 1, _unpacked=unpacked)
        return inner._pages(name, data)  # noqa: SLF001

    def unpack(self, files: int, size: int) -> None:
        """What is refused is not counted, so the other attachments of its message are read."""
        if self._unpacked.files + files > MAX_MEMBERS:
            raise TooBig(TOO_MANY)
        if self._unpacked.size + size > MAX_UNPACKED:
            raise TooBig(f"it unpacks to more than the limit of {MAX_UNPACKED:,} bytes")
        self._unpacked.files += files
        self._unpacked.size += size

    def picture(self, name: str, data: bytes) -> Pages:
        from mlxq_documents.scans import picture_pages

        return picture_pages(name, data, self)

    def _pages(self, name: str, data: bytes) -> Pages:
        if not data.strip():
            raise Unreadable("it is empty")
        if self.depth > MAX_NESTING:
            raise TooBig(TOO_DEEP)
        kind = kind_of(name, data, self.options.encoding)
        has_begun, command = False, self.options.command
        try:
            if command and kind == "text" and PurePath(name).suffix.lower() not in TEXT_SUFFIXES:
                raise Unreadable(formats.UNKNOWN)
            for page in formats.pages_of(kind, name, data, self):
                has_begun = True
                yield page
        except TooBig:
            raise
        except Exception as error:  # Each library has errors of its own for a damaged file.
            if command and not has_begun:
                output = run_command(command, data, name, self.depth > 0)
                yield from formats.text_pages(output, self)
            elif isinstance(error, Unreadable):
                raise
            else:
                cause = f"{type(error).__name__}: {str(error).partition(' <')[0]:.200}"
                problem = f"it is damaged, or is not {formats.NAMES[kind]} ({cause})"
                raise Unreadable(problem) from None
