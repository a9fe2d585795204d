"""Opens the zip file of XML parts that Office and OpenDocument both use."""

import io
import posixpath
import zipfile
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, Protocol
from urllib.parse import unquote

from lxml import etree

from mlxq_documents.pages import Unreadable


class Element(Protocol):
    """An lxml element, whose tag and attributes have lost their namespaces."""

    def __getattr__(self, name: str) -> Any: ...
    def __iter__(self) -> Iterator["Element"]: ...
    def __len__(self) -> int: ...


NOTHING: Element = etree.Element("nothing")


class Package:
    def __init__(self, data: bytes) -> None:
        self.archive = zipfile.ZipFile(io.BytesIO(data))
        self.members = {unquote(m.filename).lower(): m for m in self.archive.infolist()}
        self._parts: dict[str, Part] = {}

    def part(self, name: str) -> "Part":
        name = posixpath.normpath(unquote(name)).lstrip("/")
        return self._parts.setdefault(name, Part(self, name))

    def main(self) -> "Part":
        if part := Part(self, "").related("officeDocument"):
            return part
        raise Unreadable("it is damaged: its main part is missing")


class Part:
    """A member of a package. One that is missing is false, and holds nothing."""

    def __init__(self, package: Package, name: str) -> None:
        self.package, self.name = package, name

    def __bool__(self) -> bool:
        return self.name.lower() in self.package.members

    @property
    def data(self) -> bytes:
        return self.package.archive.read(self.package.members[self.name.lower()]) if self else b""

    @cached_property
    def root(self) -> Element:
        """Without namespaces, the strict and the transitional form of Office's XML read alike."""
        if not self:
            return NOTHING
        parser = etree.XMLParser(remove_comments=True, remove_pis=True)
        root: Element = etree.fromstring(self.data, parser)
        for element in root.iter(etree.Element):
            element.tag = _local(element.tag)
            if attributes := element.items():
                element.attrib.clear()
                for name, value in attributes:
                    element.set(_local(name), value)
        return root

    def target(self, identifier: str | None) -> "Part":
        return self._links.get(identifier, ("", Part(self.package, "")))[1]

    def related(self, kind: str) -> "Part":
        found = (part for each, part in self._links.values() if each == kind)
        return next(found, Part(self.package, ""))

    @cached_property
    def _links(self) -> dict[str | None, tuple[str, "Part"]]:
        folder, name = posixpath.split(self.name)
        return {
            link.get("Id"): (
                link.get("Type", "").rpartition("/")[2],
                self.package.part(posixpath.join(folder, link.get("Target", ""))),
            )
            for link in self.package.part(f"{folder}/_rels/{name}.rels").root
            if link.get("TargetMode") != "External"
        }


@cache
def _local(name: str) -> str:
    """The attribute `r:id` becomes `r-id`, because an element may have a plain `id` too."""
    space, _, local = name.rpartition("}")
    return f"r-{local}" if space.endswith("/relationships") and local.islower() else local


def first(element: Element, path: str) -> Element:
    """Return the first match, or an element with no children and no attributes."""
    return NOTHING if (found := element.find(path)) is None else found


def value(element: Element, path: str, default: str = "") -> str:
    return str(first(element, path).get("val", default))


def is_on(switch: Element) -> bool:
    """An element such as `<w:strike/>` turns its setting on unless its value says otherwise."""
    return switch is not NOTHING and switch.get("val") not in ("0", "false", "off")


def is_true(attribute: str | None) -> bool:
    return attribute in ("1", "true")


def whole(number: str | None, default: int = 0) -> int:
    try:
        return int(number or "")
    except ValueError:
        return default
