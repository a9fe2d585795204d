"""Mail is read as a mail program shows it, in each format that holds it."""

import base64
import quopri
import struct

import compressed_rtf
import pytest
from asn1crypto import cms

from mlxq_documents.pages import Page, Skipped, Unreadable
from mlxq_documents.reading import Reading
from tests import documents as make

SUBJECT, CLASS, HEADERS, BODY, RTF, HTML = 0x37, 0x1A, 0x7D, 0x1000, 0x1009, 0x1013
NAME, DATA, PAGE, INTERNET_PAGE = 0x3707, 0x3701, 0x3FFD, 0x3FDE


class Narrow(bytes):
    """A string in a message's code page."""


def text(name, data):
    return "\n".join(page[0] for page in Reading().file(name, data))


def storage(properties, folder="", header=32):
    streams, listing = {}, bytes(header)
    for number, value in properties.items():
        tag = number << 16 | {int: 3, str: 0x1F, Narrow: 0x1E, bytes: 0x102}[type(value)]
        if not isinstance(value, int):
            raw = value.encode("utf-16-le") if isinstance(value, str) else value
            streams[f"{folder}__substg1.0_{tag:08X}"], value = raw, len(raw)
        listing += struct.pack("<IIQ", tag, 6, value)
    return streams | {f"{folder}__properties_version1.0": listing}


def attached(properties, kind="attach", number=0):
    return storage(properties, f"__{kind}_version1.0_#{number:08}/", 8)


def msg(properties, *storages):
    streams = storage(properties) | {k: v for each in storages for k, v in each.items()}
    return text("a.msg", make.compound(streams))


@pytest.mark.parametrize(
    ("name", "encode"), [("base64", base64.encodebytes), ("quoted-printable", quopri.encodestring)]
)
def test_an_encoded_message_within_a_message_is_read(name, encode):
    head = f"Content-Type: message/rfc822\nContent-Transfer-Encoding: {name}\n\n".encode()
    found = text("a.eml", head + encode(make.eml("Older", a_txt=b"Oldest")))
    assert found.endswith("Older\nAttachment: a.txt\nOldest")


@pytest.mark.parametrize(
    ("page", "words"), [(932, "①髙橋"), (936, "朱镕基"), (950, "發票€"), (874, "ใบแจ้งหนี้")]
)
def test_a_msg_and_its_attachments_are_in_the_messages_code_page(page, words):
    raw = Narrow(words.encode(f"cp{page}"))
    found = msg({PAGE: page, SUBJECT: raw, BODY: raw}, attached({NAME: raw, DATA: b"One"}))
    assert found == f"Subject: {words}\n\n{words}\nAttachment: {words}\nOne"
    assert msg({INTERNET_PAGE: page, HTML: b"<p>" + raw}) == words


def test_a_msg_shows_the_senders_clock_and_keeps_cc_apart():
    came_with = "From: =?utf-8?B?Wm/Dqw==?= <z@a.com>\r\nDate: Mon, 2 Mar 2026 18:30:00 -0700\r\n"
    people = [
        attached({0xC15: kind, 0x3001: name, 0x3003: "/O=A/CN=B", 0x39FE: "x@a.com"}, "recip", kind)
        for kind, name in ((1, "Ann"), (2, "Bo"))
    ]
    assert msg({HEADERS: came_with}, *people).splitlines() == [
        "From: Zoë <z@a.com>",
        "To: Ann <x@a.com>",
        "Cc: Bo <x@a.com>",
        "Date: Mon, 2 Mar 2026 18:30:00 -0700",
    ]


WRAPPED = (
    rb"{\rtf1\ansi\ansicpg1252\fromhtml1 {\fonttbl{\f0 Arial;}}{\*\htmltag19 <html>}"
    rb"{\*\htmltag241 <style>p \{color: teal\}</style>}{\*\htmltag96 <table><tr><td>}"
    rb"\htmlrtf {\htmlrtf0 Caf\'e9{\*\htmltag84 &amp;}\htmlrtf &\htmlrtf0 Co\htmlrtf }\htmlrtf0 "
    rb"{\*\htmltag96 </td><td>}450{\*\htmltag96 </td></tr></table>}}"
)


@pytest.mark.parametrize("rtf", [rb"{\rtf1\ansi Caf\'e9&Co 450}", WRAPPED])
def test_a_body_that_is_only_rtf_is_read(rtf):
    found = msg({RTF: compressed_rtf.compress(rtf)})
    assert found.replace("|", " ").split() == ["Café&Co", "450"]


def test_a_msg_shows_its_rich_body_and_not_the_plain_copy():
    rtf = (
        rb"{\rtf1\ansi\ansicpg65001\fromhtml1 \deff0{\fonttbl{\f0\fswiss\fcharset0 Arial;}}\f0 "
        rb"{\*\htmltag64 <p hidden>}400{\*\htmltag72 </p>}650 \'c3\'a5}"
    )
    assert msg({BODY: "400 650 å", RTF: compressed_rtf.compress(rtf)}).startswith("650 å")


def test_a_message_within_a_msg_is_read():
    inner = storage({BODY: "Older"}, "__attach_version1.0_#00000000/__substg1.0_3701000D/", 24)
    assert msg({BODY: "New"}, attached({0x3001: "Re"}), inner) == "New\nAttachment: Re\nOlder"


CONTENT = b"Content-Type: text/plain\nContent-Transfer-Encoding: base64\n\nU2lnbmVk\n"
CLEAR = (
    b"Content-Type: multipart/signed; boundary=b\n\n--b\n" + CONTENT + b"--b\n"
    b"Content-Type: application/pkcs7-signature; name=smime.p7s\n\nabcd\n--b--\n"
)


def enveloped():
    inner = {"content_type": "data", "content": CONTENT}
    signed = {"version": 1, "digest_algorithms": [], "signer_infos": []}
    content = signed | {"encap_content_info": inner}
    return cms.ContentInfo({"content_type": "signed_data", "content": content}).dump()


def test_signed_mail_is_read_and_encrypted_mail_is_refused():
    for data in (CLEAR, enveloped()):
        assert msg({CLASS: "IPM.Note.SMIME"}, attached({DATA: data})) == "Signed"
    head = b"Content-Type: application/pkcs7-mime\nContent-Transfer-Encoding: base64\n\n"
    assert text("a.eml", head + base64.encodebytes(enveloped())) == "Signed"
    with pytest.raises(Unreadable, match="encrypted"):
        msg({CLASS: "IPM.Note.SMIME"}, attached({DATA: b"\x30\x80\x06"}))


def winmail(name, data):
    attributes = [
        (1, 0x69007, struct.pack("<II", 932, 0)),
        (1, 0x2800C, "本文\0".encode("cp932")),
        (2, 0x69002, bytes(14)),
        (2, 0x18010, name.encode("cp932") + b"\0"),
        (2, 0x6800F, data),
    ]
    return b"\x78\x9f\x3e\x22\1\0" + b"".join(
        struct.pack("<BII", level, tag, len(value)) + value + struct.pack("<H", sum(value) % 65536)
        for level, tag, value in attributes
    )


def test_winmail_is_read_alone_and_as_an_attachment():
    data = winmail("請求書.txt", b"Total 9.50")
    assert text("winmail.dat", data) == "本文\nAttachment: 請求書.txt\nTotal 9.50"
    assert text("a.eml", make.eml(winmail_dat=data)).endswith("Total 9.50")


def test_a_header_is_decoded_as_widely_as_a_body():
    word = base64.b64encode("朱镕基".encode("gbk"))
    assert text("a.eml", b"From: =?gb2312?B?" + word + b"?=\n\n") == "From: 朱镕基"


def test_a_picture_is_read_as_one(monkeypatch):
    monkeypatch.setattr(Reading, "picture", lambda _, name, data: iter([Page("Paid", True)]))
    found = list(Reading().file("a.eml", make.eml(a_png=b"\x89PNG", b_bin=b"\0")))
    assert (found[1].text, found[1].is_from_ocr) == ("Attachment: a.png\nPaid", True)
    assert isinstance(found[2], Skipped)
