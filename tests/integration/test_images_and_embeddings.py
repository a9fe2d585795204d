"""A worker that sees and a worker that embeds, on one Redis, through every way in."""

import contextlib
import json
import sqlite3

import httpx
import openai
import pyarrow.parquet as pq
import pytest
from langchain_openai import OpenAIEmbeddings

from mlxq import Client, EmbedJob, JobError, SetupError
from mlxq_api.bulk import extract
from tests.integration.conftest import private_system
from tests.integration.test_batches import ended, line, lines_of, start
from tests.rig.apis import ApiProcess
from tests.support import PERSON, wait_for
from tests.vision_models import picture, saved, url

SHORT = {"max_tokens": 4, "logprobs": 0}
PART = {"type": "image_url", "image_url": {"url": url(picture(1))}}
CHAT = [{"role": "user", "content": [PART, {"type": "text", "text": "What?"}]}]


@pytest.fixture(scope="module")
def both(tmp_path_factory, seer, embedder):
    with private_system(tmp_path_factory.mktemp("both")) as system:
        workers = system.worker(seer), system.worker(embedder, log="embedder.log")
        with workers[0], workers[1]:
            yield system


@pytest.fixture(scope="module")
def client(both):
    with Client(both.url) as client:
        yield client


@pytest.fixture(scope="module")
def api(both):
    with ApiProcess(both.folder / "api.log", both.url) as api:
        yield api


def near(values):
    return pytest.approx(values, abs=1e-3)


def embed(system, *args, **fields):
    return system.app.send_task("mlxq.embed", args, fields, queue="mlxq")


def test_an_image_is_seen_alike_by_every_way_in(both, client, api, tmp_path):
    def seen(image):
        return [e.logprob for e in client.generate("What?", images=image, **SHORT).logprobs]

    (path := tmp_path / "scan.png").write_bytes(saved(picture(1)))
    expected = seen([path])
    assert seen(str(path)) == near(expected) != seen([saved(picture(2))])
    assert seen([path.read_bytes()]) == near(expected)
    result = both.run(messages=CHAT, **SHORT)
    assert [entry["logprob"] for entry in result["logprobs"]] == near(expected)

    text, chats = result["text"], api.client.chat.completions
    asked = {"model": "seer", "temperature": 0}
    chunks = chats.create(messages=CHAT, max_tokens=4, stream=True, **asked)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    parts = [{"type": "input_image", "image_url": url(picture(1))}]
    parts += [{"type": "input_text", "text": "What?"}]
    turns = [{"role": "user", "content": parts}]
    response = api.client.responses.create(input=turns, max_output_tokens=4, **asked)
    assert response.output_text == text
    batch = ended(api, start(api, [line("a", messages=CHAT, max_tokens=4, **asked)]))
    (choice,) = lines_of(api, batch.output_file_id)["a"]["response"]["body"]["choices"]
    assert choice["message"]["content"] == text


def test_only_the_callers_own_argument_is_opened_as_a_path(client, api, tmp_path):
    (path := tmp_path / "private.png").write_bytes(saved(picture(1)))
    with pytest.raises(JobError, match="opens no path"):
        client.generate({"prompt": "a", "images": [str(path)]})
    with pytest.raises(JobError, match=r"cannot read .*absent\.png"):
        client.generate("a", images=[tmp_path / "absent.png"])
    for named in (str(path), path.as_uri(), f"{api.url}/v1/models"):
        content = [{"type": "image_url", "image_url": {"url": named}}]
        for route, body in (
            ("/v1/chat/completions", {"messages": [{"role": "user", "content": content}]}),
            ("/jobs", {"prompt": "a", "images": [named]}),
        ):
            reply = httpx.post(api.url + route, json=body)
            assert (reply.status_code, "fetches no URL" in reply.text) == (400, True)


def test_a_text_has_one_vector_by_every_way_in(both, client, api):
    tea, rain = client.embed(["tea", "rain"])
    assert client.embed("tea") == near(tea) != rain
    assert embed(both, input="rain").get(60)["embeddings"][0] == near(rain)
    assert embed(both, "rain").get(60)["embeddings"][0] == near(rain)
    assert client.submit(EmbedJob(input="rain")).result(60).embeddings[0] == near(rain)
    base = {"base_url": f"{api.url}/v1", "api_key": "none"}
    # The client asks for base64 unless it is told otherwise, and its strict mode refuses that.
    for sdk, spelling in ((openai.OpenAI(**base), {}), (api.client, {"encoding_format": "float"})):
        reply = sdk.embeddings.create(model="embedder", input=["tea", "rain"], **spelling)
        assert [each.embedding for each in reply.data] == [near(tea), near(rain)]
    chain = OpenAIEmbeddings(model="embedder", check_embedding_ctx_length=False, **base)
    assert chain.embed_query("tea") == near(tea)

    route = "/v1/embeddings"
    lines = [line(text, route, model="embedder", input=text) for text in ("tea", "tea " * 200)]
    batch = ended(api, start(api, lines, route))
    body = lines_of(api, batch.output_file_id)["tea"]["response"]["body"]
    assert body["data"][0]["embedding"] == near(tea)
    assert (batch.request_counts.failed, batch.usage.input_tokens > 0) == (1, True)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"input": [1, 2]}, "must be text"),
        ({"input": ["a", " "]}, "input 1 is empty"),
        ({"input": "tea " * 200}, "set truncate"),
        ({"input": "a", "model": "seer"}, "makes no embeddings"),
    ],
)
def test_an_embedding_that_cannot_be_made_is_refused_with_its_cause(api, body, words):
    with pytest.raises((openai.BadRequestError, openai.NotFoundError), match=words):
        api.client.embeddings.create(**{"model": "embedder", **body})


def test_jobs_that_name_no_model_find_a_worker_of_their_kind(both, client):
    texts = [both.send({"prompt": "a", "max_tokens": 1}) for _ in range(30)]
    vectors = [embed(both, input="a") for _ in range(30)]
    assert {each.get(60)["model"] for each in texts} == {"seer"}
    assert {each.get(60)["model"] for each in vectors} == {"embedder"}
    with pytest.raises(JobError, match="generates no text"):
        client.generate("a", model="embedder")


def test_a_job_of_the_other_kind_fails_at_once_or_waits_for_its_worker(bare, smallest, embedder):
    with bare.worker(smallest):
        with pytest.raises(Exception, match="makes no embeddings"):
            embed(bare, input="a").get(60)
        with bare.worker(embedder, log="embedder.log"):
            pass
        waiting, revoked = embed(bare, input="a"), embed(bare, input="b")
        wait_for(lambda: bare.redis.llen("mlxq.any:embed") == 2)
        revoked.revoke()
        wait_for(lambda: bare.redis.exists(f"mlxq:v1:stop:{revoked.id}"))
        with bare.worker(embedder, log="embedder.log"):
            assert waiting.get(60)["embeddings"]
            wait_for(lambda: revoked.state == "REVOKED")


def test_embed_writes_parquet_and_resumes(both, client, mlxq, tmp_path):
    rows = ["id;Text", "007;tea", "8;", "9;" + "tea " * 200, "10;rain"]
    (tmp_path / "in.csv").write_text("\n".join(rows))
    command = ("embed", "in.csv", "-o", "out.parquet", "--redis", both.url, "--truncate")
    mlxq(*command)
    table = pq.read_table(tmp_path / "out.parquet")
    tea, empty, cut, rain = table.to_pylist()
    assert (tea["id"], str(table.schema.field("embedding").type.value_type)) == ("007", "float")
    assert [tea["embedding"], rain["embedding"]] == list(map(near, client.embed(["tea", "rain"])))
    assert (empty["embedding"], "empty" in empty["error"]) == (None, True)
    assert (tea["truncated"], cut["truncated"]) == (False, True)

    (tmp_path / "out.parquet").unlink()
    with contextlib.closing(sqlite3.connect(tmp_path / "out.parquet.mlxq/run.sqlite")) as db, db:
        db.execute("DELETE FROM answers WHERE row = (SELECT row FROM places ORDER BY place DESC)")
        kept = db.execute("SELECT * FROM answers").fetchall()
    mlxq(*command)
    with contextlib.closing(sqlite3.connect(tmp_path / "out.parquet.mlxq/run.sqlite")) as db:
        assert db.execute("SELECT * FROM answers").fetchall()[:-1] == kept
    again = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert [again[0]["embedding"], again[3]["embedding"]] == [
        tea["embedding"],
        near(rain["embedding"]),
    ]


def test_batch_gives_a_file_of_embeddings_to_the_worker_that_embeds(both, client, mlxq, tmp_path):
    (source := tmp_path / "in.jsonl").write_text(line("a", "/v1/embeddings", input="tea"))
    done = mlxq("batch", source, "-o", output := tmp_path / "out.jsonl", "--redis", both.url)
    assert done.returncode == 0, done.stderr
    (answer,) = json.loads(output.read_text())["response"]["body"]["data"]
    assert answer["embedding"] == near(client.embed("tea"))


def test_extract_shows_the_pages_and_an_update_runs_only_a_changed_scan(both, tmp_path):
    def run(**options):
        fields = {"schema": PERSON, "max_tokens": 300, "vision": True, "model": "seer"}
        output = tmp_path / "out.jsonl"
        tally = extract(scans, output, redis=both.url, **fields, **options).tally
        return tally, list(map(json.loads, output.read_text().splitlines()))

    (scans := tmp_path / "scans").mkdir()
    (scans / "a.png").write_bytes(saved(picture(1)))
    (scans / "b.tiff").write_bytes(
        saved(picture(2), "TIFF", save_all=True, append_images=[picture(3)])
    )
    (scans / "c.pdf").write_bytes(saved(picture(4), "PDF"))
    (scans / "d.jpg").write_bytes(b"\xff\xd8\xff torn")
    (scans / "e.txt").write_text("Ada is 36.")
    _, (one, two, pdf, torn, text) = run()
    assert all(row["output"].keys() == {"name", "age", "pet"} for row in (one, two, pdf, text))
    tokens = [row["usage"]["prompt_tokens"] for row in (text, one, two)]
    assert tokens == sorted(set(tokens))
    assert torn["error"]["message"]
    assert "base64" not in (tmp_path / "out.jsonl").read_text()

    (scans / "a.png").write_bytes(saved(picture(5)))
    tally, _ = run(update=True)
    assert (tally.reused, tally.ran) == (4, 1)
    with pytest.raises(SetupError, match="cannot go with --vision"):
        run(cite=True)


@pytest.mark.long
def test_doctor_tests_an_embedding_model(mlxq, both, embedder):
    said = mlxq("doctor", "--model", embedder, "--redis", both.url).stdout
    assert "batched vectors agree with lone ones" in said
    assert "FAIL" not in said
    assert "different models" not in said
