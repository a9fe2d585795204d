"""A job that gives way to a better priority writes what it would have written alone."""

import contextlib

import pytest

from tests import models
from tests.engine.stepper import Stepper, words
from tests.support import EOS, PERSON

LONG = {"raw": True, "max_tokens": 40, "logit_bias": {str(EOS): -100}}
BULK = [
    {"prompt": words(90, 1), **LONG},
    {"prompt": words(30, 2), "temperature": 1.0, "seed": 7, **LONG},
    {"prompt": words(20, 3), "json_schema": PERSON, "show_schema": False},
]


@pytest.mark.parametrize("overlaps", [True, False])
@pytest.mark.parametrize("family", ["llama", "qwen3_5", "gemma3_text"])
def test_a_job_that_gives_way_has_the_same_answer(tmp_path, family, overlaps):
    source = models.smallest(tmp_path / family, family)
    with contextlib.closing(Stepper(source, max_batch=3, overlaps=overlaps)) as batch:
        alone = [batch.run(**fields).text for fields in BULK]
        bulk = [batch.add(priority=9, **fields) for fields in BULK]
        while not all(each.first_token_at for each in bulk):
            batch.loop.step()
        live = [batch.add(prompt=words(12, start), **LONG) for start in (4, 5, 6)]
        batch.loop.step()
        assert all(each.admitted_at for each in live)
        assert sum(each.gives_way for each in batch.scheduler.running) >= 2
        results = batch.finish(*bulk, *live)
        assert [each.text for each in results[:3]] == alone
        assert batch.statistics()["preemptions"] == batch.statistics()["failed_steps"] == 0
