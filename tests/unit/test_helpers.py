"""Helper processes fail a job only for what that job has done to them."""

import hashlib
import signal
import socket
import time

import psutil
import pytest

from mlxq_documents.known_pictures import KnownPictures
from mlxq_documents.pages import SECONDS, Options
from mlxq_documents.process import ConverterProcess, Request
from tests.documents import pdf


@pytest.fixture
def converter():
    yield (process := ConverterProcess())
    process.kill()


def pages_of(converter, data, on_page=lambda pages: None):
    request = Request("a.pdf", hashlib.sha256(data).hexdigest(), Options(), SECONDS, data, on_page)
    converted = converter.convert(request, KnownPictures())
    assert converted.problem is None
    return [page.text for page in converted.pages]


def test_a_helper_waits_for_work_whatever_default_timeout_celery_has_left(converter):
    socket.setdefaulttimeout(5)
    try:
        assert pages_of(converter, pdf("One.")) == ["One."]
    finally:
        socket.setdefaulttimeout(None)
    time.sleep(0.2)
    assert converter._helper.is_alive()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_converter_that_is_killed_from_outside_costs_no_document(converter, number):
    texts, struck = [f"Page {page}." for page in range(300)], []

    def strike(pages):
        if not struck:
            struck.append(psutil.Process(converter._helper._process.pid))
            struck[0].send_signal(number)

    assert pages_of(converter, pdf(*texts), strike) == texts
    assert not struck[0].is_running()
