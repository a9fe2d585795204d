"""Gathers a document's text, with its pictures and embedded files, and counts what is left out."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable

from mlxq_documents.members import named
from mlxq_documents.pages import Page, Pages, Reader, Skipped, table_text

# Readers put these noncharacters into a text as marks, and `Content.settled` takes them out.
STRUCK, HIDDEN, BLENDED, RAISED, LOWERED = "\ufdd0", "\ufdd1", "\ufdd2", "\ufdd3", "\ufdd4"
CAUSES = {
    STRUCK: "struck-out text",
    HIDDEN: "hidden text",
    BLENDED: "text in the colour of its background",
}
MAX_SPAN = 64
"""A merged or repeated cell counts for at most this many columns."""

Colour = tuple[int, ...]
WHITE = (255, 255, 255)

_LEFT_OUT = re.compile(f"([{''.join(CAUSES)}])(?: *\\1)*")
_SHIFT = f"[{RAISED}{LOWERED}]"
_BETWEEN_DIGITS = re.compile(rf"(\d[.,]?){_SHIFT}+(?=[-+\u2212]?\d)")


class Content:
    def __init__(self, read: Reader) -> None:
        self.read = read
        self.places: Counter[str] = Counter()
        """How often each kind of thing was left out."""
        self._notes: Counter[str] = Counter()
        self._known: dict[bytes, list[Page | Skipped]] = {}
        self._shown: list[Page] = []
        self._has_ocr = False

    def settled(self, text: str) -> str:
        """Count the marks of omission, and part raised or lowered digits from their number."""
        self.places.update(CAUSES[mark] for mark in _LEFT_OUT.findall(text))
        text = _LEFT_OUT.sub(HIDDEN, text).replace(f" {HIDDEN} ", " ").replace(HIDDEN, "")
        text = text.replace(RAISED * 2, "").replace(LOWERED * 2, "")
        return re.sub(_SHIFT, "", _BETWEEN_DIGITS.sub(r"\1 ", text))

    def picture(self, data: bytes) -> str:
        if not data:
            self.places["a picture that the file does not hold"] += 1
            return ""
        return self._text(data, lambda: self.read.picture("a picture", data))

    def file(self, name: str, data: bytes) -> str:
        if not data:
            self.places["an object that the file does not hold"] += 1
            return ""
        name = name.rpartition("/")[2]
        return self._text(data, lambda: named(name, self.read.file(name, data)))

    def page(self, text: str) -> Page:
        """Return a page, which is from OCR if any picture since the last page had text."""
        page = Page(re.sub(r"\n{3,}", "\n\n", text).strip(), self._has_ocr)
        self._has_ocr = False
        return page

    def rest(self) -> Pages:
        """Yield the pictures that `--vision` shows to the model, and then the notes."""
        yield from self._shown
        for cause, count in self.places.items():
            yield Skipped(f"{cause} in {count} place{'s' * (count > 1)}")
        for note, count in self._notes.items():
            several, is_counted = re.subn("^a picture was", f"{count} pictures were", note)
            yield Skipped(
                note if count == 1 else several if is_counted else f"{note} ({count} times)"
            )

    def _text(self, data: bytes, read: Callable[[], Pages]) -> str:
        if (digest := hashlib.sha256(data).digest()) not in self._known:
            known = self._known[digest] = list(read())
            self._notes.update(each.note for each in known if isinstance(each, Skipped))
            self._shown += [each for each in known if isinstance(each, Page) and each.image]
        pages = [each for each in self._known[digest] if isinstance(each, Page) and each.text]
        self._has_ocr |= any(page.is_from_ocr for page in pages)
        return block("\n\n".join(page.text for page in pages))


def block(text: str) -> str:
    """Return the text on lines of its own."""
    return f"\n{text}\n" if (text := text.strip("\n")).strip() else ""


def comment_by(author: str | None, text: str) -> str:
    return f"Comment{f' by {author}' if author else ''}: {text.strip()}"


def omitted(text: str, mark: str) -> str:
    """Return the mark that stands for a text which is left out. Spaces are no loss."""
    return mark if text.strip() else text * (mark == BLENDED)


def shifted(text: str, height: float) -> str:
    mark = "" if not (height and text) else RAISED if height > 0 else LOWERED
    return f"{mark}{text}{mark}"


def table(rows: Iterable[list[str]]) -> str:
    """Return a line for each row. A table with one column is only a frame around its text."""
    rows = list(rows)
    if all(len(row) <= 1 for row in rows):
        return block("\n".join(cell.strip("\n") for row in rows for cell in row))
    return block(table_text(map(_on_one_line, row) for row in rows))


def _on_one_line(cell: str) -> str:
    """The bars of a table within a cell would look like columns of the outer table."""
    if " | " not in cell:
        return cell
    return "; ".join(line.replace(" | ", ", ") for line in cell.splitlines() if line.strip())


def colour_of(digits: str | None) -> Colour | None:
    found = re.fullmatch("#?([0-9a-fA-F]{6})", digits or "")
    return tuple(bytes.fromhex(found[1])) if found else None


def blends(colour: Colour | None, background: Colour | None) -> bool:
    """None stands for a colour that is not known, and text that may be visible is read."""
    if not (colour and background):
        return False
    return all(abs(a - b) <= 8 for a, b in zip(colour, background, strict=True))


def hidden_slides(numbers: list[int]) -> Pages:
    if len(numbers) == 1:
        yield Skipped(f"slide {numbers[0]} is hidden")
    elif numbers:
        yield Skipped(f"slides {', '.join(map(str, numbers[:-1]))} and {numbers[-1]} are hidden")
