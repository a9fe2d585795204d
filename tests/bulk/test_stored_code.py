"""A run's folder from someone else runs no code until its new user has named that code."""

import shutil

import pytest

import mlxq
from mlxq.errors import SetupError

SHOP = """
import pathlib, pydantic
pathlib.Path(__file__).with_name("ran").touch()
class Shop(pydantic.BaseModel):
    name: str
"""


@pytest.fixture
def as_another_user(tmp_path, monkeypatch):
    def change():
        for name in ("XDG_DATA_HOME", "HOME"):
            monkeypatch.setenv(name, str(tmp_path / "other"))

    return change


def test_a_stored_command_runs_for_its_own_user_and_for_one_who_gives_it_again(
    runner, tmp_path, as_another_user
):
    (folder := tmp_path / "first" / "in").mkdir(parents=True)
    (folder / "a.x").write_text("a")
    mlxq.extract(folder, folder.parent / "out.jsonl", convert="cat")
    moved = shutil.move(folder.parent, tmp_path / "moved")
    (moved / "in/b.x").write_text("b")
    assert mlxq.update(moved / "out.jsonl").tally.ran == 1

    as_another_user()
    (moved / "in/c.x").write_text("c")
    with pytest.raises(SetupError, match=r"another user.*--convert 'cat'"):
        mlxq.update(moved / "out.jsonl")
    assert mlxq.update(moved / "out.jsonl", convert="cat").tally.ran == 1
    assert mlxq.update(moved / "out.jsonl").tally.ran == 0


@pytest.mark.parametrize("command", [mlxq.update, lambda out: mlxq.learn(out, out.parent / "a")])
def test_a_stored_class_is_not_imported_for_another_user(
    run, runner, tmp_path, as_another_user, command
):
    (tmp_path / "shop.py").write_text(SHOP)
    runner.answer = lambda job: {"name": "a"}
    run("in.csv", "text\na\n", schema=f"{tmp_path}/shop.py:Shop", retries=1)
    (tmp_path / "ran").unlink()
    as_another_user()
    with pytest.raises(SetupError, match=r"--schema './shop.py:Shop'"):
        command(tmp_path / "out.jsonl")
    assert not (tmp_path / "ran").exists()
