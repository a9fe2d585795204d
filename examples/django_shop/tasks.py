"""The project's own tasks, which come before and after mlxq's jobs."""

from collections import Counter
from typing import Any

from celery import shared_task

REVIEWS = ["The kettle is a joy to use.", "It broke within a week."]


@shared_task  # type: ignore[untyped-decorator]
def fetch_review(number: int) -> str:
    return REVIEWS[number]


@shared_task(queue="reports", time_limit=30)  # type: ignore[untyped-decorator]
def count_moods(results: list[dict[str, Any]]) -> dict[str, int]:
    return Counter(result["text"] for result in results)
