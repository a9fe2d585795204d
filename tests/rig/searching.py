"""Searches all of a Redis, or a folder, for a text in any form in which it may be stored."""

import base64

_READERS = {
    b"string": lambda redis, key: redis.get(key),
    b"list": lambda redis, key: redis.lrange(key, 0, -1),
    b"hash": lambda redis, key: redis.hgetall(key),
    b"set": lambda redis, key: redis.smembers(key),
    b"zset": lambda redis, key: redis.zrange(key, 0, -1),
    b"stream": lambda redis, key: redis.xrange(key),
    b"none": lambda redis, key: None,
}


def keys_with(redis, text):
    """A message's body is in base64, where a text has other characters at each of three offsets."""
    raw = text.encode()
    groups = (raw[skip:][: (len(raw) - skip) // 3 * 3] for skip in range(3))
    forms = [text, *(base64.b64encode(group).decode() for group in groups)]
    stored = {key: repr(_READERS[redis.type(key)](redis, key)) for key in redis.scan_iter()}
    return sorted(key.decode() for key, value in stored.items() if any(f in value for f in forms))


def files_with(folder, text):
    return [
        path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()
    ]
