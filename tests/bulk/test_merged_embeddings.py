"""`mlxq embed` sends many rows in a job, and each row still gets its own ending."""

from mlxq import JobError, Result
from mlxq.job import EmbedJob
from mlxq_bulk.running.merged_embeddings import MOST_CHARACTERS, MergedEmbeddings


class Lengths:
    """A text's vector is its length. The text "bad" fails its job, and "cut" is truncated."""

    identify = start = close = showing = None

    def __init__(self):
        self.jobs, self.released, self.revoked = {}, [], []
        self.release, self.revoke = self.released.append, self.revoked.extend

    def submit(self, job_id, job):
        self.jobs[job_id] = texts = job.input
        if "bad" in texts:
            return lambda: Result.refusal(job_id, "m", JobError("context_exceeded", "too long"))
        found = {"embeddings": [[len(text)] for text in texts], "finish_reason": "stop"}
        found["truncated"] = [place for place, text in enumerate(texts) if text == "cut"]
        return lambda: Result(id=job_id, model="m", token_counts=list(map(len, texts)), **found)


def embed(texts, first=0):
    merged = MergedEmbeddings(inner := Lengths())
    ids = [f"row-{number}" for number in range(first, first + len(texts))]
    waits = [merged.submit(i, EmbedJob(input=text)) for i, text in zip(ids, texts, strict=True)]
    return inner, merged, ids, [wait() for wait in waits]


def test_each_row_gets_its_own_vector_usage_and_mark_and_every_job_is_freed():
    texts = ["x" * (1 + number % 9) for number in range(999)] + ["cut"]
    inner, merged, ids, results = embed(texts)
    assert 8 <= len(inner.jobs) < 40
    assert [(r.embeddings, r.usage.prompt_tokens) for r in results] == [
        ([[len(text)]], len(text)) for text in texts
    ]
    assert [bool(result.truncated) for result in results] == [False] * 999 + [True]
    for job_id in ids:
        merged.release(job_id)
    assert inner.released == list(inner.jobs)


def test_a_text_that_fails_takes_no_other_with_it():
    inner, merged, ids, results = embed(["a", "bad", "ccc"])
    assert [result.embeddings for result in results] == [[[1]], None, [[3]]]
    merged.revoke(ids)
    assert set(ids) <= set(inner.revoked)


def test_a_run_that_resumes_asks_for_the_jobs_that_were_sent():
    first, again = embed(["a"] * 600)[0].jobs, embed(["a"] * 500, first=100)[0].jobs
    assert len(again.keys() - first.keys()) <= 1 < len(again)


def test_long_texts_do_not_add_up_to_a_job_that_is_too_large():
    inner = embed(["x" * (MOST_CHARACTERS // 3)] * 20)[0]
    assert max(map(len, inner.jobs.values())) == 3
