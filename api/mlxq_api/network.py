"""Checks on the addresses and ports that our servers listen on."""

import contextlib
import ipaddress
import resource
import socket

from mlxq.errors import SetupError

OPEN_FILES = 10_240
"""Each connection takes a descriptor. macOS starts a process with 256, and allows at least this."""


def raise_open_files_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def answers(host: str, port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


def listen(host: str, port: int) -> socket.socket:
    """Return a listening socket, or raise `SetupError` if the port is another program's.

    A bind alone does not show that. macOS lets it succeed beside a server on every address, and
    any system does beside one on the other loopback. Our server would then take its connections.
    """
    is_local = host in ("", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
    if any(answers(each, port) for each in (("127.0.0.1", "::1") if is_local else (host,))):
        raise SetupError(f"cannot listen on {host} port {port}: it is already in use")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise SetupError(f"cannot listen on {host} port {port}: {error.strerror}") from None


def is_free(port: int) -> bool:
    with contextlib.suppress(SetupError), listen("127.0.0.1", port):
        return True
    return False
