"""What differs between an extraction and a batch file: a row's jobs, and its line of output."""

from typing import Any, Protocol

from mlxq.bulk.rows import Row
from mlxq.job import Job
from mlxq.result import Error, Result

Outcome = list[Result] | Error
"""A row's results, or why it could not be sent."""


class Plan(Protocol):
    def settings(self) -> dict[str, Any]:
        """What a resumed run must share with its start, by the name that the user knows."""

    def inspect(self, row: Row) -> None:
        """Called for each row before the run. It may raise `SetupError`."""

    def jobs(self, row: Row) -> list[Job]:
        """Or raise `JobError`."""

    def head(self, index: int, row: Row) -> str:
        """How its line begins: a JSON object, up to a comma and a space."""

    def rest(self, outcome: Outcome, row: Row) -> dict[str, Any]:
        """The other keys of its line. One is `error`."""


def error_of(outcome: Outcome) -> Error | None:
    if isinstance(outcome, Error):
        return outcome
    for result in outcome:
        if result.finish_reason == "revoked":
            return Error(code="revoked", message="the job was revoked")
        if result.error:
            return result.error
    return None


def is_cut_off(rest: dict[str, Any]) -> bool:
    """Whether a line, of either plan, keeps an answer that met `max_tokens`."""
    answers = rest["response"]["body"]["choices"] if rest.get("response") else [rest]
    return not rest["error"] and any(each.get("finish_reason") == "length" for each in answers)
