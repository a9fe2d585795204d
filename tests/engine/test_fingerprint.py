"""A result names the weights that made it."""

import os
import shutil
from pathlib import Path

from mlxq.job import EmbedJob, Job
from mlxq_worker.engine.model import fingerprint
from mlxq_worker.engine.model.fingerprint import fingerprint_of
from mlxq_worker.engine.opening import open_engine
from mlxq_worker.engine.options import Options


def test_every_result_of_either_engine_carries_its_fingerprint(smallest, embedder):
    jobs = [Job(prompt="a", max_tokens=1), Job(prompt="a", regex="("), EmbedJob(input=["a"])]
    for model in (smallest, embedder):
        with open_engine(Options(model=str(model))) as engine:
            results = [engine.submit(str(n), job).result() for n, job in enumerate(jobs)]
        assert {each.error is None for each in results} == {True, False}
        assert {each.fingerprint for each in results} == {fingerprint_of(str(model), None)}


def test_it_follows_the_weights_and_the_adapter_and_not_their_place(
    smallest, tmp_path, monkeypatch
):
    monkeypatch.setattr(fingerprint, "_LARGE", 0)
    moved = shutil.copytree(smallest, tmp_path / "moved")
    (moved / "README.md").write_text("A note.")
    seen = [fingerprint_of(str(moved), None)]
    assert seen == [fingerprint_of(str(smallest), None)]

    weights = Path(moved, "model.safetensors")
    before = weights.stat()
    weights.write_bytes(weights.read_bytes()[:-2] + b"ab")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    seen.append(fingerprint_of(str(moved), None))
    (adapter := tmp_path / "adapter").mkdir()
    for trained in (b"one", b"other"):
        (adapter / "adapters.safetensors").write_bytes(trained)
        seen.append(fingerprint_of(str(moved), str(adapter)))
    assert len(set(seen)) == 4
