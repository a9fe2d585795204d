"""Shares one memory budget among models. Each gets the same share whenever it is loaded."""

CACHE_SHARE = 0.2
"""The least that a model needs for its caches, as a share of its weights."""


def shares_of(weights: dict[str, int], budget: int) -> dict[str, int]:
    """Return each model's bytes: its weights, and an equal part of what it and its company leave.

    Its company is as many other models as fit beside it, with the lightest first.
    """
    shares = {}
    for name, own in weights.items():
        company = [own]
        for other in sorted(each for key, each in weights.items() if key != name):
            if (sum(company) + other) * (1 + CACHE_SHARE) <= budget:
                company.append(other)
        shares[name] = own + (budget - sum(company)) // len(company)
    return shares
