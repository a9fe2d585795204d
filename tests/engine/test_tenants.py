"""What the engine keeps of one tenant's jobs never reaches another's."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlxq import Job
from mlxq_worker.engine.engine import Engine
from mlxq_worker.engine.options import Options
from tests.engine.stepper import Stepper, generated, plain_tokens, prompt_of, words
from tests.support import PERSON, wait_for
from tests.vision_models import picture, url

SECRET, RULES = words(100), words(80, 200)

JOBS = st.fixed_dictionaries(
    {
        "prompt": st.builds(words, st.sampled_from([5, 50, 90]), st.sampled_from([0, 7])),
        "system": st.sampled_from([None, RULES]),
        "choices": st.sampled_from([None, ["yes", "no"]]),
        "max_tokens": st.just(6),
    }
)
STRANGERS = st.fixed_dictionaries(
    {"tenant": st.sampled_from([None, "b", "a "]), "shared_system": st.booleans()}
)


@settings(max_examples=15)
@given(st.lists(st.tuples(JOBS, st.lists(st.tuples(JOBS, STRANGERS), max_size=3)), max_size=4))
def test_a_tenants_answers_and_usage_are_the_same_whatever_others_send(smallest, rounds):
    def seen(with_others):
        batch, found = Stepper(smallest), []
        for own, others in rounds:
            others = others * with_others
            if others:  # One has ended by the time that the others run beside the tenant's.
                batch.run(**own | others[0][1])
            beside = [batch.add(**job | who) for job, who in others]
            result, *_ = batch.finish(batch.add(**own, tenant="a"), *beside)
            found.append((result.text, result.usage))
        batch.close()
        return found

    assert seen(with_others=True) == seen(with_others=False)


def cached(batch, **fields):
    return batch.run(max_tokens=2, **fields).usage.cached_tokens


def test_a_guess_at_another_tenants_prompt_gets_nothing_from_the_cache(batch):
    cached(batch, prompt=SECRET, tenant="a")
    assert [cached(batch, prompt=SECRET, tenant=other) for other in ("b", None)] == [0, 0]
    assert cached(batch, prompt=SECRET, tenant="a", user="ann") > 100
    assert cached(batch, prompt=SECRET, user="bob") > 100


@pytest.mark.parametrize("packed", [True, False])
def test_a_shared_system_message_is_computed_once_and_the_rest_is_not_shared(stepper, tiny, packed):
    batch, job = stepper(tiny, packed=packed), {"system": RULES, "shared_system": True}
    sequences = [batch.add(**job, prompt=SECRET, tenant=f"t{n}", max_tokens=4) for n in range(5)]
    first, *others = (result.usage.cached_tokens for result in batch.finish(*sequences))
    assert first == 0
    assert 80 <= min(others) == max(others) < 95
    for sequence in sequences:
        assert generated(sequence) == plain_tokens(tiny, prompt_of(sequence), 4)


def test_a_shared_system_message_matches_only_as_a_whole(batch):
    job = {"prompt": "a", "shared_system": True}
    cached(batch, **job, system=f"{RULES} 1234", tenant="a")
    assert cached(batch, **job, system=f"{RULES} 1235", tenant="b") == 0
    assert cached(batch, prompt="a", system=f"{RULES} 1234", tenant="c") == 0
    assert cached(batch, **job, system=f"{RULES} 1234", tenant="d") > 80


def test_images_and_grammars_stay_with_their_tenant_until_it_is_erased(seer):
    def run(job_id, tenant):
        fields = {"prompt": SECRET, "images": [url(picture(1))], "json_schema": PERSON}
        job = Job.parse(fields | {"tenant": tenant, "max_tokens": 3})
        return engine.submit(job_id, job).result(60).usage.cached_tokens

    def held():
        levels = engine.statistics()
        return [levels[f"{kind}_bytes"] for kind in ("prefix", "image", "grammar")]

    with Engine(Options(seer)) as engine:
        assert [run(str(n), tenant) > 0 for n, tenant in enumerate("aba")] == [False, False, True]
        wait_for(lambda: engine.statistics()["encoded_images"] == 2)
        engine.erase("b")
        assert run("again", "a") > 0
        assert all(held())
        wait_for(lambda: engine.erase("a") or held() == [0, 0, 0])
