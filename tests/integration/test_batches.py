"""Files and batches through the official client. tests/chaos/batch.py kills the servers."""

import contextlib
import json

import httpx
import openai
import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from mlxq_api.batches.records import FileRecord
from mlxq_api.batches.storage import Storage
from tests.rig.apis import ApiProcess
from tests.support import ENDLESS, PERSON, wait_for

CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def api(system, tmp_path_factory):
    with ApiProcess(tmp_path_factory.mktemp("api") / "api.log", system.url) as api:
        yield api


def line(custom_id, url=CHAT, **body):
    asked = {"model": "tiny", "messages": [{"role": "user", "content": custom_id}], "max_tokens": 2}
    body = body if "input" in body else asked | body
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body})


def endless(custom_id):
    return line(custom_id, max_tokens=90_000, logit_bias=ENDLESS["logit_bias"])


def start(api, lines, endpoint=CHAT, encoding="utf-8", **options):
    content = "\n".join(lines).encode(encoding)
    file = api.client.files.create(file=("in.jsonl", content), purpose="batch")
    return api.client.batches.create(
        input_file_id=file.id, endpoint=endpoint, completion_window="24h", **options
    )


def when(api, batch, condition):
    return wait_for(lambda: condition(found := api.client.batches.retrieve(batch.id)) and found)


def ended(api, batch):
    return when(api, batch, lambda b: b.status in ("completed", "failed", "expired", "cancelled"))


def lines_of(api, file_id):
    lines = list(map(json.loads, api.client.files.content(file_id).text.splitlines()))
    assert len({each["custom_id"] for each in lines}) == len(lines)
    return {each["custom_id"]: each for each in lines}


def test_a_batch_has_openais_statuses_counts_and_files(api):
    cut = {"structured_outputs": {"json": PERSON}}
    lines = [line("a"), line("b", n=2), line("c", temperature=-1)]
    lines += [line("d", structured_outputs={"regex": "("}), line("e", **cut)]
    expiry = {"anchor": "created_at", "seconds": 3600}
    created = start(api, lines, metadata={"for": "a test"}, output_expires_after=expiry)
    assert (created.status, created.expires_at) == ("validating", created.created_at + 86_400)
    batch = ended(api, created)
    assert (batch.status, batch.metadata, batch.model) == ("completed", {"for": "a test"}, "tiny")
    assert batch.request_counts.model_dump() == {"total": 5, "completed": 2, "failed": 3}
    assert batch.created_at <= batch.in_progress_at <= batch.finalizing_at <= batch.completed_at

    output, errors = lines_of(api, batch.output_file_id), lines_of(api, batch.error_file_id)
    replies = [ChatCompletion.model_validate(each["response"]["body"]) for each in output.values()]
    assert [len(reply.choices) for reply in replies] == [1, 2]
    assert batch.usage.total_tokens == sum(reply.usage.total_tokens for reply in replies)
    assert [errors[name]["response"]["status_code"] for name in "cd"] == [400, 400]
    assert errors["c"]["response"]["body"]["error"]["param"] == "temperature"
    assert (errors["e"]["response"], errors["e"]["error"]["code"]) == (None, "cut_short")
    file = api.client.files.retrieve(batch.output_file_id)
    assert (file.purpose, round(file.expires_at - file.created_at, -1)) == ("batch_output", 3600)
    with pytest.raises(openai.ConflictError):
        api.client.batches.cancel(batch.id)


def test_responses_run_in_a_batch_from_a_file_as_windows_and_azure_save_it(api):
    lines = [line(name, "/responses", input=name, max_output_tokens=2) + "\r\n" for name in "éb"]
    batch = ended(api, start(api, lines, "/responses", encoding="utf-16"))
    output = lines_of(api, batch.output_file_id)
    assert (list(output), batch.error_file_id, batch.usage.output_tokens) == (["é", "b"], None, 4)
    assert Response.model_validate(output["é"]["response"]["body"]).output_text


def test_a_batch_whose_requests_are_all_refused_completes(api):
    batch = ended(api, start(api, [line("a", stream=True)]))
    assert (batch.status, batch.output_file_id) == ("completed", None)
    assert list(lines_of(api, batch.error_file_id)) == ["a"]


@pytest.mark.parametrize(
    ("lines", "code", "number"),
    [
        ([line("a"), "", "{oops"], "invalid_json_line", 3),
        ([line("a"), line("a")], "duplicate_custom_id", 2),
        (['{"url": "/v1/chat/completions"}'], "missing_required_parameter", 1),
        ([line("a", "/v1/completions")], "url_mismatch", 1),
        ([line("a"), line("b", model="other")], "mismatched_model", 2),
        ([line("a", model="other")], "model_not_found", None),
        ([" "], "empty_file", None),
        (
            [f'{{"custom_id": "{n}", "url": "{CHAT}"}}' for n in range(50_001)],
            "too_many_tasks",
            None,
        ),
    ],
)
def test_a_file_that_is_wrong_as_a_whole_fails_its_batch(api, lines, code, number):
    batch = ended(api, start(api, lines))
    assert (batch.status, batch.output_file_id) == ("failed", None)
    assert [(error.code, error.line) for error in batch.errors.data] == [(code, number)]


def test_a_file_in_a_code_page_fails_its_batch_and_is_not_guessed_at(api):
    lines = [line("a"), line("b").replace('"b"', '"Привет, как дела"')]
    (error,) = ended(api, start(api, lines, encoding="cp1251")).errors.data
    assert (error.line, "not UTF-8" in error.message) == (2, True)


def test_cancelling_through_another_api_stops_the_jobs_and_keeps_the_answers(api, system):
    waiting = [endless(str(number)) for number in range(520)]
    with system.endless_jobs(2):  # The first two requests are then the first to get these slots.
        batch = start(api, [endless("slow"), line("early"), *waiting])
        system.wait_for_batch(2, 2)
    system.wait_for_batch(2, 2)
    assert system.redis.llen("mlxq.tiny\x06\x169") < 512  # The window, at the lowest priority.
    api.client.files.delete(batch.input_file_id)
    with ApiProcess(api.files.parent / "other.log", system.url) as other:
        assert other.client.batches.cancel(batch.id).status in ("cancelling", "cancelled")
        batch = ended(other, batch)
        output, errors = lines_of(other, batch.output_file_id), lines_of(other, batch.error_file_id)
    assert (batch.status, list(output), len(errors)) == ("cancelled", ["early"], 521)
    assert {each["error"]["code"] for each in errors.values()} == {"batch_cancelled"}
    wait_for(lambda: system.is_idle() and not system.redis.exists("mlxq.tiny\x06\x169"))


def test_a_batch_waits_for_its_first_worker_and_expires_without_one(bare, smallest):
    with ApiProcess(bare.folder / "api.log", bare.url) as api:
        late, waiting = (start(api, [line("a", model="org/smallest")]) for _ in range(2))
        when(api, late, lambda found: found.status == "in_progress")
    batches = Storage(api.files).batches
    batches.save(batches.read(late.id).model_copy(update={"expires_at": late.created_at}))
    with ApiProcess(bare.folder / "again.log", bare.url) as api:
        late = ended(api, late)
        assert (late.status, late.request_counts.failed) == ("expired", 1)
        assert lines_of(api, late.error_file_id)["a"]["error"]["code"] == "batch_expired"
        with bare.worker(smallest):
            assert ended(api, waiting).request_counts.completed == 1


def test_files_and_batches_are_listed_in_pages_and_a_file_can_be_deleted(api):
    made = [start(api, [line("a")]) for _ in range(3)][::-1]
    assert [each.id for each in api.client.batches.list(limit=2)][:3] == [each.id for each in made]
    files = [each.id for each in api.client.files.list(limit=2, purpose="batch")]
    assert files[:3] == [each.input_file_id for each in made]
    assert api.client.files.content(files[0]).text == line("a")
    assert api.client.files.delete(files[0]).deleted
    for missing in (files[0], "..", f"../batches/{made[0].id}"):
        assert (
            httpx.get(f"{api.url}/v1/files/{missing.replace('.', '%2E')}/content").status_code
            == 404
        )
    with pytest.raises(openai.BadRequestError, match="input_file_id"):
        api.client.batches.create(input_file_id=files[0], endpoint=CHAT, completion_window="24h")
    for batch in made:
        ended(api, batch)
    times = [each.created_at for each in api.client.files.list(limit=2, order="asc")]
    assert times == sorted(times)
    for each in api.client.files.list(limit=2):  # Each page follows a file that is gone.
        api.client.files.delete(each.id)
    assert api.client.files.list().data == []


def test_an_upload_past_the_limit_or_for_another_purpose_is_refused(api):
    with pytest.raises(openai.BadRequestError, match="purpose"):
        api.client.files.create(file=b"a", purpose="fine-tune")
    head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    kind = {"Content-Type": "multipart/form-data; boundary=x"}
    before = len(api.client.files.list().data)
    with contextlib.suppress(httpx.TransportError):  # The API may hang up on the rest.
        blocks = iter([head, *[b" " * (1 << 20)] * 201])
        reply = httpx.post(f"{api.url}/v1/files", content=blocks, headers=kind, timeout=60)
        assert (reply.status_code, "200 MiB" in reply.text) == (413, True)
    assert len(api.client.files.list().data) == before


def test_a_repeated_post_with_its_key_makes_one_batch(api):
    key = {"extra_headers": {"Idempotency-Key": "nightly"}}
    files = [api.client.files.create(file=line("a").encode(), purpose="batch", **key) for _ in "ab"]
    asked = {"input_file_id": files[0].id, "endpoint": CHAT, "completion_window": "24h"}
    first, second = (api.client.batches.create(**asked, **key) for _ in "ab")
    assert (files[0].id, first.id) == (files[1].id, second.id)
    api.client.files.delete(files[0].id)
    assert api.client.batches.create(**asked, **key).id == ended(api, first).id
    with pytest.raises(openai.UnprocessableEntityError):
        api.client.files.create(file=("other", line("a").encode()), purpose="batch", **key)


def test_an_expired_file_is_gone_and_its_space_is_freed(tmp_path):
    storage, ids = Storage(tmp_path), [f"file-{digit * 32}" for digit in "01"]
    for file_id, expires_at in zip(ids, (1, 2**40), strict=True):
        record = FileRecord(id=file_id, filename="a", purpose="batch", expires_at=expires_at)
        storage.add_file(record, [b"a"])
    assert [bool(storage.files.read(file_id)) for file_id in ids] == [False, True]
    storage.files.remove_expired()
    assert storage.files.ids() == ids[1:]
