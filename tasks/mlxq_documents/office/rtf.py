"""Reads RTF with striprtf.

The library knows no formatting, and passes over headers, notes, list numbers and pictures. So its
own tokens are filtered first, and it is given only those that a reader sees.
"""

import re
from dataclasses import dataclass, field, replace

from striprtf import striprtf

from mlxq_documents.office.content import (
    BLENDED,
    HIDDEN,
    LOWERED,
    RAISED,
    STRUCK,
    WHITE,
    Colour,
    Content,
    blends,
    block,
)
from mlxq_documents.office.symbols import in_font
from mlxq_documents.pages import Pages, Reader

_TOKEN = re.compile(rf"([^\\{{}}\r\n]+)|{striprtf.PATTERN.pattern}", re.IGNORECASE)
_SHOWN = re.compile(
    "(header|footer)[lrf]?|footnote|listtext|pntext|shp(|grp|inst|txt|pict)|object|result|fldrslt"
)
_NAMED = {"annotation": "a comment", "objdata": "the file of an embedded object"}
_CHARACTER = {
    *("strike", "striked", "deleted", "v", "super", "sub", "up", "dn"),
    *("f", "cf", "cb", "chcbpat", "highlight"),
}
_RESETS = {
    "plain": _CHARACTER,
    "pard": {"intbl", "cbpat"},
    "nosupersub": {"super", "sub"},
}
_SETTINGS = _CHARACTER | _RESETS["pard"] | {"uc"}
_CELLS = {"cell": " | ", "nestcell": ", ", "nestrow": "; "}


@dataclass
class _Group:
    settings: dict[str, int] = field(default_factory=dict)
    destination: str = ""
    """The name of the group that it lies in, if that holds something other than text."""
    held: list[str] = field(default_factory=list)


def rtf_pages(data: bytes, read: Reader) -> Pages:
    content = Content(read)
    shown = _Filter(data.decode("latin-1"), content).shown()
    text = striprtf.rtf_to_text(shown, errors="replace")
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    lines = (line.replace(", ; ", "; ").rstrip("| ") for line in content.settled(text).split("\n"))
    yield content.page("\n".join(lines))
    yield from content.rest()


class _Filter:
    def __init__(self, source: str, content: Content) -> None:
        self.source, self.content = source, content
        fonts = re.sub(r"\{\\\*[^{}]*\}", " ", striprtf.font_table_group(source))
        self.fonts = {
            int(key): re.sub(r"\\[a-z]+-?\d*", "", entry)
            for key, entry in re.findall(r"\\f(\d+)([^;]*)", fonts)
        }
        colours = re.search(r"\\colortbl([^}]*)", source)
        self.colours: dict[int, Colour] = {
            number: tuple(map(int, parts))
            for number, entry in enumerate(colours[1].split(";") if colours else [])
            if len(parts := re.findall(r"\\(?:red|green|blue)(\d+)", entry)) == 3
        }
        self.paper = None if re.search(r"\\(shp|background)\b", source) else WHITE
        self.has_shaded_cells = "\\clcbpat" in source
        self.groups, self.kept = [_Group()], list[str]()
        self.mark = ""
        self.stand_ins = 0
        """After a Unicode character come this many others, for programs that cannot show it."""

    def shown(self) -> str:
        at, is_starred = 0, False
        while self.groups and (token := _TOKEN.match(self.source, at)):
            at = token.end()
            text, word, number, code, sign, brace, _ = token.groups()
            if brace:
                self._brace(brace)
            elif word == "bin":
                start, at = at, at + max(int(number or 0), 0)
                self.groups[-1].held.append(self.source[start:at].encode("latin-1").hex())
            elif word:
                self._word(word, int(number or 1), token[0], is_starred)
            elif text or code:
                self._text(text or chr(int(code, 16)))
            elif sign and sign in "\r\n":
                self._word("par", 1, r"\par", is_starred=False)
            elif sign and sign not in "*-":
                self._text({"~": " ", "_": "-"}.get(sign, sign))
            is_starred = sign == "*" or (is_starred and not token[0].strip())
        return "".join(self.kept)

    def _brace(self, brace: str) -> None:
        group, self.stand_ins = self.groups[-1], 0
        self.kept.append(brace)
        if brace == "{":
            self.groups.append(replace(group, settings=dict(group.settings)))
            return
        self.groups.pop()
        if not self.groups or self.groups[-1].destination not in ("", "sp"):
            return
        held = "".join(group.held) if group.destination in ("pict", "fldinst") else ""
        if group.destination == "pict":
            digits = re.sub("[^0-9a-fA-F]", "", held)
            self._write(block(self.content.picture(bytes.fromhex(digits[: len(digits) & ~1]))))
        elif symbol := re.match(r'\s*SYMBOL (\d{1,5}) .*?\\f "(.*?)"', held):
            self._write(in_font(chr(int(symbol[1])), symbol[2]))
        elif group.settings.get("aside") and not self.groups[-1].settings.get("aside"):
            self._write("\n")

    def _word(self, word: str, number: int, token: str, is_starred: bool) -> None:
        group = self.groups[-1]
        settings = group.settings
        if word in _CELLS and group.destination in ("", "nesttableprops"):
            self.kept.append(_CELLS[word])
        elif group.destination and (group.destination, word) != ("sp", "pict"):
            if group.destination == "fonttbl":
                self.kept.append(f"{token.rstrip()} ")
        elif _SHOWN.fullmatch(word):
            if word.startswith(("head", "foot", "shptxt")):
                settings["aside"] = 1
                self._write("\n")
        elif is_starred or word in striprtf.destinations or word == "nonesttables":
            group.destination, group.held = word, []
            self.kept.append(r"\fonttbl " * (word == "fonttbl"))
            if word in _NAMED:
                self.content.places[_NAMED[word]] += 1
        elif word == "u":
            self._write(in_font(chr(number % 0x10000), self.fonts.get(settings.get("f", -1))))
            self.stand_ins = settings.get("uc", 1)
        elif word in striprtf.specialchars:
            is_in_cell = word in ("par", "line") and settings.get("intbl")
            self._write(" " if is_in_cell else striprtf.specialchars[word])
        else:
            for each in _RESETS.get(word, ()):
                settings.pop(each, None)
            if word in _SETTINGS:
                settings[word] = number
            if word in ("f", "deff", "ansicpg"):  # These choose the code page.
                self.kept.append(f"\\{word}{number} ")

    def _text(self, text: str) -> None:
        group = self.groups[-1]
        if group.destination:
            group.held.append(text)
            self.kept.append(text * (group.destination == "fonttbl"))
            return
        text, self.stand_ins = text[self.stand_ins :], max(self.stand_ins - len(text), 0)
        shown = in_font(text, self.fonts.get(group.settings.get("f", -1)))
        self._write(shown, is_coded=shown == text)

    def _write(self, text: str, is_coded: bool = False) -> None:
        """Keep some text, which is either Unicode or bytes that the library is to decode."""
        mark = self._mark() if text.strip() else ""
        if mark in (STRUCK, HIDDEN, BLENDED):
            text = mark
        elif text:
            shifts, self.mark = (self.mark + mark) * (mark != self.mark), mark
            self.kept.append(shifts)
        if is_coded and text != mark:  # The second byte of a character may look like a letter.
            self.kept.append("".join(f"\\'{ord(each):02x}" for each in text))
        else:
            self.kept.append(re.sub(r"[\\{}]", r"\\\g<0>", text).replace("\n", r"\line "))

    def _mark(self) -> str:
        get = self.groups[-1].settings.get
        if get("v"):
            return HIDDEN
        if get("strike") or get("striked") or get("deleted"):
            return STRUCK
        paper = None if get("intbl") and self.has_shaded_cells else self.paper
        shade = get("highlight") or get("chcbpat") or get("cb") or get("cbpat")
        if blends(self.colours.get(get("cf", -1)), self.colours.get(shade) if shade else paper):
            return BLENDED
        return RAISED if get("super") or get("up") else LOWERED if get("sub") or get("dn") else ""
