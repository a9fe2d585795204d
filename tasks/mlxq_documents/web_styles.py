"""Takes out of a web page the text that its own styles keep a reader from seeing."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import cssselect2
import tinycss2
from lxml import etree
from tinycss2.color3 import RGBA, parse_color

from mlxq_documents.office.content import (
    BLENDED,
    CAUSES,
    HIDDEN,
    STRUCK,
    WHITE,
    Colour,
    Content,
    blends,
    shifted,
)
from mlxq_documents.office.symbols import in_font

Style = dict[str, str]

_ZERO = re.compile(r"(0+\.?0*|\.0+)([a-z]*|%)")
_FAR = re.compile(r"-\d{4,}[a-z]+|-\d{3}(em|px)")
_NO_AREA = re.compile(r"rect\(([01](px)?[, ]*){4}\)|inset\((50|100)%\)")
_WIDTH = re.compile(r"\(\s*(min|max)-width\s*:\s*(\d+\.?\d*)(px|r?em)\s*\)")
SCREEN_WIDTH = 1280
"""A page is read as a window of so many pixels shows it."""
_USED = re.compile(
    "display|visibility|opacity|color|background.*|text-(decoration.*|indent|shadow)|position|"
    "left|top|overflow|(max-|min-)?(height|width)|font(-size|-family)?|vertical-align|clip(-path)?|"
    "-webkit-background-clip|color-scheme|animation(-name)?|padding-(top|bottom)"
)
_ATTRIBUTES = {
    **{"color": "color", "text": "color", "face": "font-family", "size": "font-size"},
    **{"bgcolor": "background-color", "background": "background-image"},
}
_TAGS: dict[str, Style] = {
    **{tag: {"text-decoration": "line-through"} for tag in ("s", "strike", "del")},
    **{tag: {"color": "unknown"} for tag in ("a", "button", "input", "select", "textarea")},
    **{"sup": {"vertical-align": "super"}, "sub": {"vertical-align": "sub"}},
    "mark": {"background": "yellow"},
    "svg": {"color": "unknown"},
}
_PAINTS_LETTERS = {"background-clip", "text-shadow"}
_FADES_IN = {"animation", "animation-name"}
_MAKES_ROOM = "min-height", "min-width", "padding-top", "padding-bottom"
_HEIGHTS = {"super": 1, "top": 1, "text-top": 1, "sub": -1}


class _Look(NamedTuple):
    """What an element passes on to its children."""

    background: Colour | None
    colour: Colour | None = None
    mark: str = ""
    """No child can undo this."""
    is_invisible: bool = False
    is_tiny: bool = False
    is_clear: bool = False
    font: str = ""
    height: int = 0

    def cause(self) -> str:
        if self.is_invisible or self.is_tiny or self.is_clear:
            return HIDDEN
        return self.mark or BLENDED * blends(self.colour, self.background)


def remove_unseen(tree: Any, content: Content) -> None:
    matcher = _matcher(tree)
    # A style sheet that is not fetched may paint any background.
    is_known = not tree.xpath("//link[@rel='stylesheet'] | //style[contains(., '@import')]")
    looks = {None: _Look(WHITE if is_known else None)}
    for wrapper in cssselect2.ElementWrapper.from_html_root(tree).iter_subtree():
        element = wrapper.etree_element
        style = _style(wrapper, matcher)
        looks[element] = _look(element, style, looks[element.getparent()])
        _part_boxes(element, style.get("display", ""))
    last = ""
    for element, side in _texts(tree):
        look = looks[element if side == "text" else element.getparent()]
        text, cause = getattr(element, side) or "", look.cause()
        if text.strip():
            if cause and cause != last:
                content.places[CAUSES[cause]] += 1
            last = cause
            setattr(element, side, "" if cause else shifted(in_font(text, look.font), look.height))
        is_whole = look.mark == HIDDEN or (look.is_invisible and element.tag in ("img", "input"))
        if side == "text" and is_whole:
            element.tag = "unseen"
    etree.strip_elements(tree, "unseen", with_tail=False)


def _part_boxes(element: Any, display: str) -> None:
    """Boxes that stand side by side need no space between them in the page's source."""
    boxes = list(element) if display.endswith(("flex", "grid")) else []
    for box in boxes + [element] * (display in ("inline-block", "table-cell")):
        box.tail = f" {box.tail or ''}"


def _texts(tree: Any) -> Iterator[tuple[Any, str]]:
    waiting = [(tree, "text")]
    while waiting:
        yield (found := waiting.pop())
        if found[1] == "text":
            waiting += [(child, side) for child in reversed(found[0]) for side in ("tail", "text")]


def _matcher(tree: Any) -> Any:
    matcher = cssselect2.Matcher()
    for sheet in tree.xpath("//style"):
        is_for_screen = _applies(sheet.get("media", "all"))
        rules = tinycss2.parse_stylesheet(sheet.text or "") if is_for_screen else []
        for rule in _for_screen(rules):
            if declarations := _declarations(rule.content):
                with contextlib.suppress(cssselect2.SelectorError):
                    for selector in cssselect2.compile_selector_list(rule.prelude):
                        matcher.add_selector(selector, declarations)
        sheet.drop_tree()
    return matcher


def _for_screen(rules: list[Any]) -> Iterator[Any]:
    for rule in rules:
        if rule.type == "qualified-rule":
            yield rule
        is_media = rule.type == "at-rule" and rule.lower_at_keyword == "media"
        if is_media and _applies(tinycss2.serialize(rule.prelude)):
            yield from _for_screen(tinycss2.parse_rule_list(rule.content or []))


def _applies(media: str) -> bool:
    """Rules for print, or for other sizes of screen, do not count."""

    def holds(condition: str) -> bool:
        if not (found := _WIDTH.fullmatch(condition.strip())):
            return condition.strip() in ("all", "screen", "only screen", "")
        limit = float(found[2]) * (1 if found[3] == "px" else 16)
        return limit <= SCREEN_WIDTH if found[1] == "min" else limit >= SCREEN_WIDTH

    return any(all(map(holds, query.split("and"))) for query in media.lower().split(","))


def _declarations(source: Any) -> list[tuple[bool, str, str]]:
    return [
        (each.important, each.lower_name, tinycss2.serialize(each.value).strip().lower())
        for each in tinycss2.parse_blocks_contents(source, skip_comments=True)
        if each.type == "declaration" and _USED.fullmatch(each.lower_name)
    ]


def _style(wrapper: Any, matcher: Any) -> Style:
    element = wrapper.etree_element
    style = {name: element.get(key) for key, name in _ATTRIBUTES.items() if element.get(key)}
    style = _TAGS.get(element.tag, {}) | style
    if "hidden" in element.attrib or (element.tag == "dialog" and "open" not in element.attrib):
        style["display"] = "none"
    rules = [(pseudo, each) for *_, pseudo, rule in matcher.match(wrapper) for each in rule]
    found = [each for pseudo, each in rules if not pseudo]
    found += _declarations(element.get("style")) if element.get("style") else []
    for _, name, value in sorted(found, key=lambda each: each[0]):
        style[{"background-color": "background"}.get(name, name.removeprefix("-webkit-"))] = value
    if "dark" in style.get("color-scheme", "") or any(
        pseudo in ("before", "after") and name.startswith("background")
        for pseudo, (_, name, _) in rules
    ):
        style["background-image"] = "unknown"
    return style


def _look(element: Any, style: Style, look: _Look) -> _Look:
    if not style:
        return look
    # Some pages hide themselves until a script has run.
    can_hide = element.tag not in ("html", "body")
    if can_hide and _is_hidden(style):
        return look._replace(mark=HIDDEN)
    if "line-through" in style.get("text-decoration-line", style.get("text-decoration", "")):
        look = look._replace(mark=look.mark or STRUCK)
    if can_hide and "visibility" in style:
        look = look._replace(is_invisible=style["visibility"] in ("hidden", "collapse"))
    if size := style.get("font-size", style.get("font")):
        look = look._replace(is_tiny=bool(_ZERO.fullmatch(size)))
    if style.get("color", "inherit") != "inherit":
        is_clear = style["color"] == "transparent" and not style.keys() & _PAINTS_LETTERS
        look = look._replace(colour=_colour(style["color"]), is_clear=is_clear)
    if style.get("position") in ("absolute", "fixed", "relative"):  # It may lie on a picture.
        look = look._replace(background=None)
    paint = style.get("background", style.get("background-color", "none"))
    if paint not in ("none", "transparent", "inherit"):
        look = look._replace(background=_colour(paint))
    if {style.get("background-image", "none"), style.get("text-shadow", "none")} != {"none"}:
        look = look._replace(background=None)
    if element.tag in ("sup", "sub", "span", "small", "font", "a", "b", "i"):
        look = look._replace(height=_HEIGHTS.get(style.get("vertical-align", ""), look.height))
    return look._replace(font=style.get("font-family", look.font).partition(",")[0])


def _is_hidden(style: Style) -> bool:
    def is_zero(*names: str) -> bool:
        return any(_ZERO.fullmatch(style.get(name, "")) for name in names)

    moves = [
        "text-indent",
        *(["left", "top"] if style.get("position", "static") != "static" else []),
    ]
    return (
        style.get("display") == "none"
        or (is_zero("opacity") and not style.keys() & _FADES_IN)
        or any(_NO_AREA.fullmatch(style.get(name, "")) for name in ("clip", "clip-path"))
        or (
            style.get("overflow") == "hidden"
            and is_zero("height", "max-height", "width", "max-width")
            and all(is_zero(name) for name in _MAKES_ROOM if name in style)
        )
        or any(_FAR.fullmatch(style.get(name, "")) for name in moves)
    )


def _colour(text: str) -> Colour | None:
    found = parse_color(text)
    if not isinstance(found, RGBA) or found.alpha < 1:
        return None
    return tuple(round(255 * part) for part in found[:3])
