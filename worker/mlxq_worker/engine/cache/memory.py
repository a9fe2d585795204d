"""How much memory a sequence's cache takes."""

from dataclasses import dataclass

from mlxq.errors import JobError


@dataclass(frozen=True)
class Footprint:
    """The bytes of cache for each token, and the bytes of recurrent state for each sequence."""

    per_token: int
    fixed: int

    def of(self, tokens: int) -> int:
        return self.fixed + self.per_token * tokens

    def require(self, tokens: int, budget: int) -> None:
        """Raise `too_large` for a sequence that would not fit in the budget even alone."""
        if self.of(tokens) > budget:
            raise JobError(
                "too_large",
                f"the job's {tokens:,} tokens need {self.of(tokens) / 1e6:,.1f} MB of cache, and "
                f"this worker has {budget / 1e6:,.1f} MB; shorten it, or raise --memory",
            )
