"""A plan gives a row its jobs and its line of output. Each bulk command has one."""

from collections.abc import Sequence
from typing import Any, Protocol

from mlxq.job import AnyJob
from mlxq.result import Error, Result
from mlxq_bulk.rows import Row

Outcome = list[Result] | Error
"""A row's results, or the reason why its jobs could not be sent."""


class Plan(Protocol):
    @property
    def revises(self) -> bool:
        """Whether `revised` may change a line that an earlier run has written."""

    def settings(self) -> dict[str, Any]:
        """Return the settings that may not change on resuming, by the names that the user knows."""

    def inspect(self, row: Row) -> None:
        """Look at one row before the run. Raises `SetupError` if the input cannot be run."""

    def jobs(self, row: Row) -> Sequence[AnyJob]:
        """Return this row's jobs. Raises `JobError` if the row is invalid."""

    def more_jobs(self, jobs: list[Any], results: list[Result]) -> Sequence[AnyJob]:
        """Return the jobs of a row's next round, given all of its jobs and results so far."""

    def outcome(self, jobs: list[Any], results: list[Result]) -> list[Result]:
        """Return the results that count, once a row's last round has ended."""

    def head(self, index: int, row: Row) -> str:
        """Return the start of this row's line: an open JSON object that ends in a comma and a
        space.
        """

    def rest(self, outcome: Outcome, row: Row) -> dict[str, Any]:
        """Return the other keys of this row's line. One of them must be `error`."""

    def revised(self, rest: dict[str, Any], row: Row) -> dict[str, Any]:
        """Return those keys again, under the settings that need no model."""


class OneRound:
    """The part of a plan whose rows each take one round of jobs, and are never revised."""

    revises = False

    def inspect(self, row: Row) -> None:
        pass

    def more_jobs(self, jobs: list[Any], results: list[Result]) -> Sequence[AnyJob]:
        return []

    def outcome(self, jobs: list[Any], results: list[Result]) -> list[Result]:
        return results

    def revised(self, rest: dict[str, Any], row: Row) -> dict[str, Any]:
        return rest


def head_of_row(index: int, row: Row) -> str:
    # The input goes back as it was written: a number read and written again may change.
    return f'{{"row": {index}, "input": {row.json}, '


def error_of(outcome: Outcome) -> Error | None:
    if isinstance(outcome, Error):
        return outcome
    for result in outcome:
        if result.finish_reason == "revoked":
            return Error(code="revoked", message="the job was revoked")
        if result.error:
            return result.error
    return None


def failure_of(rest: dict[str, Any]) -> dict[str, Any] | None:
    """Return the `code` and `message` of a line that failed. A batch's may be in its response."""
    response = rest.get("response") or {"status_code": 200}
    error: dict[str, Any] | None = rest["error"]
    return error if response["status_code"] == 200 else response["body"]["error"]


def is_cut_off(rest: dict[str, Any]) -> bool:
    """Return whether a line of either plan keeps an answer that stopped at `max_tokens`."""
    body = rest["response"]["body"] if rest.get("response") else {"choices": [rest]}
    reasons = [each.get("finish_reason") for each in body.get("choices", ())]
    return not failure_of(rest) and ("length" in reasons or body.get("status") == "incomplete")
