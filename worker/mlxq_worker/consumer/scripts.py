"""The Lua scripts, each of which is one atomic step in Redis and is safe to repeat."""

from importlib.resources import files

from redis import Redis
from redis.commands.core import Script


def script(redis: Redis, *names: str) -> Script:
    folder = files("mlxq_worker.consumer") / "lua"
    return redis.register_script(b"".join((folder / f"{n}.lua").read_bytes() for n in names))
