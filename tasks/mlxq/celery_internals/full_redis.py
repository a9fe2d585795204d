"""Writing to a Redis that is at its `maxmemory`, so that its queue can still be drained."""

from typing import Any

EVEN_IF_FULL = "redis.call('DEL', KEYS[1] .. ':none')\n"
"""The first line of a Lua script that has to run on a full Redis.

Redis refuses a script for lack of memory only until its first write, and it never refuses a delete.
"""


def write_even_if_full(client: Any, command: str, key: str | bytes, *arguments: Any) -> None:
    script = f"{EVEN_IF_FULL}redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))"
    client.register_script(script)([key], [command, *arguments])
