import json
import socket
import subprocess
import sys

import pytest

from mlxq.errors import SetupError
from mlxq_api import stack
from mlxq_api.processes import free_port

ASK = "from mlxq_api.processes import free_port; print([free_port() for _ in range(250)])"


def test_no_port_is_given_twice_even_to_two_processes():
    ours = [free_port() for _ in range(250)]
    theirs = json.loads(subprocess.check_output([sys.executable, "-c", ASK]))
    assert len({*ours, *theirs}) == 500


def test_a_port_with_a_server_on_it_is_passed_over():
    while (port := free_port()) % 100 == 99:  # The next block could be another process's.
        pass
    with socket.create_server(("127.0.0.1", port + 1)):
        assert free_port() > port + 1


def test_a_server_of_up_gives_way_when_another_is_asked_to_use_its_usual_port(monkeypatch):
    monkeypatch.setattr(stack, "_USUAL_PORTS", usual := [free_port() for _ in range(3)])
    redis, api, flower = stack._ports((None, usual[2], None))
    assert (redis, api) == (usual[0], usual[2])
    assert flower not in usual


def test_up_refuses_one_port_for_two_servers():
    with pytest.raises(SetupError, match="given to two servers"):
        stack._ports((None, port := free_port(), port))
