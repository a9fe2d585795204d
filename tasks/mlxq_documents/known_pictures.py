"""Remembers what OCR has found in a run's pictures, so that a letterhead is read only once."""

import threading
from collections import OrderedDict

MAX_CHARACTERS = 32 << 20
"""Past this size, the pictures that were seen longest ago are forgotten."""


class KnownPictures:
    """The threads that convert share it. While one of them reads a picture, the others wait."""

    def __init__(self) -> None:
        self._scans: OrderedDict[str, str] = OrderedDict()
        self._size = 0
        self._being_read: dict[int, str] = {}
        self._changed = threading.Condition()

    def claim(self, digest: str) -> str | None:
        """Return a picture's scan. If there is none, the caller must read it and then `settle`."""
        self.settle(None)
        with self._changed:
            self._changed.wait_for(lambda: digest not in self._being_read.values())
            if digest not in self._scans:
                self._being_read[threading.get_ident()] = digest
                return None
            self._scans.move_to_end(digest)
            return self._scans[digest]

    def settle(self, scan: str | None) -> None:
        """End this thread's claim, if it has one. With no scan, another thread may take it."""
        with self._changed:
            if (digest := self._being_read.pop(threading.get_ident(), None)) and scan:
                self._scans[digest] = scan
                self._size += len(scan)
            while self._size > MAX_CHARACTERS:
                self._size -= len(self._scans.popitem(last=False)[1])
            self._changed.notify_all()
