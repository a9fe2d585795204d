"""Follows the links between the parts of an xlsx file, of the usual kind or the strict one."""

from dataclasses import dataclass
from functools import cached_property
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

from openpyxl.packaging.relationship import get_dependents, get_rels_path


@dataclass
class Part:
    archive: ZipFile
    name: str = ""
    """The package itself has no name."""

    def xml(self) -> Element:
        return fromstring(self.archive.read(self.name))

    def linked(self, kind: str) -> list["Part"]:
        return [part for each, part in self._links.values() if each == kind]

    def named_by(self, tag: Element, attribute: str = "id") -> "Part | None":
        """Return the part that a tag refers to, unless it is missing or is outside the file."""
        keys = (value for name, value in tag.items() if name.endswith("}" + attribute))
        return next((self._links[key][1] for key in keys if key in self._links), None)

    def with_id(self, key: str) -> "Part | None":
        return self._links[key][1] if key in self._links else None

    @cached_property
    def _links(self) -> dict[str, tuple[str, "Part"]]:
        members = self.archive.NameToInfo
        if (path := get_rels_path(self.name)) not in members:
            return {}
        return {
            link.Id: (link.Type.rpartition("/")[2], Part(self.archive, link.target))
            for link in get_dependents(self.archive, path)
            if link.target in members
        }


def is_on(value: str | None) -> bool:
    return value in ("1", "true")


def name_of(tag: Element) -> str:
    return tag.tag.rpartition("}")[2]
