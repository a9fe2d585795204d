from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from mlxq_worker.engine.scheduler import MAX_SCORES, BatchSize, plan


@dataclass(eq=False)
class Fake:
    rank: tuple
    pending: int
    computed: int = 0
    alone: bool = False


def test_those_nearest_to_sampling_go_first():
    old, long, short, decoding = (Fake((0, i), n) for i, n in enumerate((900, 500, 20, 1)))
    assert dict(plan([old, long, short, decoding], 100)) == {
        old: 25,
        long: 54,
        short: 20,
        decoding: 1,
    }


def test_a_long_prompt_does_not_starve_behind_short_ones():
    old = Fake((0, 0), 1000)
    assert dict(plan([old, *(Fake((0, i), 10) for i in range(1, 99))], 100))[old] == 25


def test_a_long_prompt_does_not_starve_behind_an_older_job_with_forced_text():
    old, long = Fake((0, 0), 3), Fake((0, 1), 1000)
    assert dict(plan([old, long, *(Fake((0, i), 10) for i in range(2, 99))], 100))[long] == 25


def test_the_kept_share_goes_to_the_highest_priority():
    bulk, live = Fake((9, 0), 400), Fake((0, 1), 500)
    assert dict(plan([bulk, live], 100)) == {live: 25, bulk: 75}


def test_a_suspect_runs_by_itself():
    suspect = Fake((0, 1), 5, alone=True)
    assert plan([Fake((0, 0), 1), suspect], 100) == [(suspect, 5)]


def test_a_very_long_prompt_takes_smaller_chunks():
    ((_, count),) = plan([Fake((0, 0), 5000, computed=100_000)], 2048)
    assert 0 < count * 105_000 <= MAX_SCORES


@given(st.lists(st.integers(1, 300), min_size=1, max_size=40), st.integers(1, 500))
def test_the_budget_is_used_up_and_never_passed(pending, budget):
    shares = plan([Fake((0, i), n) for i, n in enumerate(pending)], budget)
    assert sum(count for _, count in shares) == min(budget, sum(pending))
    assert all(0 < count <= sequence.pending for sequence, count in shares)


def test_a_batch_that_ran_out_of_memory_is_halved_and_grows_back():
    size = BatchSize(64, 768)
    assert size.shrink(jobs=40)
    assert (size.jobs, size.tokens) == (20, 384)
    for _ in range(5 * BatchSize.CALM_STEPS):
        size.step_fitted()
    assert (size.jobs, size.tokens) == (64, 768)
