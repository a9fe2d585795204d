"""Shares one memory budget among models. Each gets the same share whenever it is loaded."""

CACHE_SHARE = 0.2
"""The least that a model needs for its caches, as a share of its weights."""


def shares_of(weights: dict[str, int], budget: int) -> dict[str, int]:
    """Return each model's bytes: its weights, and a part for its caches.

    Each model has a company, which is itself and as many others as fit, with the lightest first. A
    company divides equally what its weights leave, and a model gets the least that any offers it.
    """
    spare = dict.fromkeys(weights, budget)
    for name in weights:
        company, together = [name], weights[name]
        for other in sorted(weights.keys() - {name}, key=lambda each: (weights[each], each)):
            if (together + weights[other]) * (1 + CACHE_SHARE) <= budget:
                company, together = [*company, other], together + weights[other]
        for each in company:
            spare[each] = min(spare[each], (budget - together) // len(company))
    return {name: own + spare[name] for name, own in weights.items()}
