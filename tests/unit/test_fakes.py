import asyncio

import pydantic
import pytest

from mlxq import JobError, JobRevoked
from mlxq.testing import FakeAsyncClient, FakeClient


class Pet(pydantic.BaseModel):
    name: str


def test_answers_come_in_turn_and_jobs_are_recorded():
    client = FakeClient({"name": "Rex"}, JobError("cut_short", "oh"), lambda job: job.prompt * 2)
    assert client.generate("a", schema=Pet) == Pet(name="Rex")
    with pytest.raises(JobError, match="oh"):
        client.generate("b")
    assert [result.text for result in client.map(["c", "d"])] == ["cc", "dd"]
    assert [job.prompt for job in client.jobs] == list("abcd")
    assert client.signature("Sum up {input}").task == "mlxq.generate"


def test_it_refuses_what_the_real_client_refuses():
    with pytest.raises(JobError, match="max_tokens"):
        FakeClient("a").generate("a", max_tokens=0)
    with pytest.raises(JobError, match="Pet refuses the answer at 'name'"):
        FakeClient({}).generate("a", schema=Pet)


def test_the_async_one_streams_and_can_be_revoked():
    async def main():
        client = FakeAsyncClient("one two", None)
        assert [event.text async for event in client.stream("a")] == ["one", " two", ""]
        handle = await client.submit("b")
        await handle.revoke()
        assert client.revoked == [handle.id]
        await handle.get()

    with pytest.raises(JobRevoked):
        asyncio.run(main())


def test_vectors_are_answers_too():
    client = FakeClient([0.5, 1.0], [[1.0], [2.0]])
    assert (client.embed("a"), client.embed(["b", "c"])) == ([0.5, 1.0], [[1.0], [2.0]])
    assert [job.input for job in client.jobs] == [["a"], ["b", "c"]]
