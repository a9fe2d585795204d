"""Reads a mailbox, each of whose messages is a page that its attachments' pages follow."""

import contextlib
import mailbox
import re
import tempfile
from pathlib import Path

from mlxq_documents.mail.mime import unmarked
from mlxq_documents.members import named
from mlxq_documents.pages import Pages, Reader, require_few_pages

_HEADER = re.compile(rb"[\w-]+:")


def mbox_pages(data: bytes, read: Reader) -> Pages:
    data = unmarked(data).lstrip()
    messages = _messages(data if b"\n" in data else data.replace(b"\r", b"\n"))
    require_few_pages(len(messages))
    read.unpack(len(messages), 0)
    for number, message in enumerate(messages, start=1):
        # A mailbox puts ">" before each line of a body that would pass for a message's start.
        unquoted = re.sub(rb"(?m)^>(>*From )", rb"\1", message)
        yield from named(f"message {number}", read.file("message.eml", unquoted))


def _messages(data: bytes) -> list[bytes]:
    messages: list[list[bytes]] = []
    with tempfile.NamedTemporaryFile() as copy:  # The library reads only from a path.
        Path(copy.name).write_bytes(data if data.startswith(b"From ") else b"From -\n" + data)
        with contextlib.closing(mailbox.mbox(copy.name)) as box:
            for key in box.iterkeys():
                if not messages or _HEADER.match(box.get_bytes(key)):
                    messages.append([box.get_bytes(key)])
                else:  # It is the rest of a body, which has a "From " that was not quoted.
                    messages[-1].append(box.get_bytes(key, from_=True))
    return [b"\n".join(pieces) for pieces in messages]
