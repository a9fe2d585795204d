import asyncio

import pydantic
import pytest

from mlxq import Extracted, JobError
from mlxq.testing import FakeAsyncClient, FakeClient


class Adult(pydantic.BaseModel):
    age: int

    @pydantic.model_validator(mode="after")
    def is_grown(self):
        if self.age < 18:
            raise ValueError("an adult is 18 or more")
        return self


def test_a_refused_answer_is_asked_again_and_cited_in_the_first_prompt():
    client = FakeClient({"age": 3}, {"age": 36})
    found = client.generate("Ada is 36.", schema=Extracted[Adult], retries=1)
    assert (found.value, found.citations["/age"].start) == (Adult(age=36), 7)
    first, second = client.jobs
    assert (first.json_schema["title"], first.confidence) == ("Adult", True)
    assert [each.content for each in second.messages[:2]] == ["Ada is 36.", '{"age": 3}']
    assert "an adult is 18 or more" in second.messages[2].content


def test_retries_are_bounded_and_a_map_keeps_its_order():
    def answer(job):
        return {"age": int(job.prompt or job.messages[0].content * 2)}

    async def ages(client):
        found = client.map(["2", "40", "0", "3"], schema=Adult, return_exceptions=True, window=3)
        return [getattr(each, "age", None) or each.code async for each in found]

    client = FakeAsyncClient(answer, retries=2)
    assert asyncio.run(ages(client)) == [22, 40, "constraint_failed", 33]
    assert len(client.jobs) == 2 + 1 + 3 + 2


def test_a_second_try_is_revoked_when_the_wait_is_given_up():
    client = FakeClient({"age": 3}, None)
    with pytest.raises(TimeoutError):
        client.generate("a", schema=Adult, retries=1, timeout=0.05)
    assert (len(client.jobs), len(client.revoked)) == (2, 1)


def test_retries_need_a_class_and_a_call_that_waits():
    with pytest.raises(JobError, match="needs a pydantic class"):
        FakeClient().generate("a", retries=1)
    with pytest.raises(JobError, match="generate or map"):
        FakeClient().submit("a", schema=Adult, retries=1)
