"""`mlxq doctor`'s checks. Each yields findings, and one that is not `ok` says what to do."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    verdict: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str
