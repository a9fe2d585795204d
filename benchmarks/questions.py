"""Made-up questions with one number for an answer: some to work out, and some to copy."""

import random
from collections.abc import Iterator
from typing import Any, NamedTuple

_THINGS = ("apples", "chairs", "letters", "tickets", "lamps", "boxes", "pens", "coats", "maps")
_NAMES = ("Ada", "Ben", "Cleo", "Dev", "Edith", "Farid", "Gwen", "Hugo")
_REVIEWS = {
    1: ("Terrible. It broke on the first day.", "The worst meal of my life. Never again."),
    5: ("Perfect in every way. I love it!", "Wonderful staff and superb food. The best."),
}
_LABELS = ("Net result", "Balance", "Amount due", "Adjustment", "Revenue", "Total")


class Question(NamedTuple):
    text: str
    key: str
    rule: dict[str, Any]
    right: float

    @property
    def job(self) -> dict[str, Any]:
        schema = {"type": "object", "properties": {self.key: self.rule}, "required": [self.key]}
        return {"prompt": self.text, "json_schema": schema, "max_tokens": 40}


def worked_out(rounds: int = 16) -> Iterator[Question]:
    """Yield counts, sums and ratings. No text holds its answer, unless by chance."""
    draw, whole = random.Random(0), {"type": "integer"}
    for _ in range(rounds):
        names, thing = draw.sample(_NAMES, draw.randint(2, 5)), draw.choice(_THINGS)
        guests = f"{', '.join(names[:-1])} and {names[-1]} came to dinner. How many people came?"
        yield Question(guests, "count", whole, len(names))
        a, b = draw.randint(2, 30), draw.randint(2, 20)
        bought = f"{names[0]} has {a} {thing} and buys {b} more. How many {thing} are there now?"
        yield Question(bought, "total", whole, a + b)
        left = f"A shop had {a + b} {thing} and sold {b}. How many are left?"
        yield Question(left, "left", whole, a)
        a, b = draw.randint(2, 9), draw.randint(1, 9)
        bill = f"Tea costs ${a}.00 and cake costs ${b}.50. What is their sum?"
        yield Question(bill, "sum", {"type": "number"}, a + b + 0.5)
        stars = draw.choice(list(_REVIEWS))
        review = f"Rate this review of the {thing} from 1 to 5: {draw.choice(_REVIEWS[stars])}"
        yield Question(review, "rating", {**whole, "minimum": 1, "maximum": 5}, stars)


def printed(rounds: int = 8) -> Iterator[Question]:
    """Yield amounts in the spellings of accounts, which JSON does not have."""
    draw = random.Random(0)
    for _ in range(rounds):
        a, b, c = draw.randint(1, 98), draw.randint(101, 999), draw.randint(11, 99)
        whole, tenths = a * 1000 + b, c % 9 + 1
        for text, right in {
            f"${a},{b}.{c}": whole + c / 100,
            f"{a}.{b},{c} EUR": whole + c / 100,
            f"{a} {b},{c} kr": whole + c / 100,
            f"{a},{c} €": a + c / 100,
            f"({a},{b}.{c})": -whole - c / 100,
            f"${b}.{c}-": -b - c / 100,
            f"-${b}.{c}": -b - c / 100,
            f"{a},{tenths} M€": a * 10**6 + tenths * 10**5,
            f"${a}.{tenths} billion": a * 10**9 + tenths * 10**8,
            f"{b}.{c}": b + c / 100,
        }.items():
            label = draw.choice(_LABELS)
            statement = f"Statement for {draw.choice(_NAMES)}\n{label}: {text}\nThank you."
            yield Question(statement, label.lower().replace(" ", "_"), {"type": "number"}, right)
