"""A run's folder from someone else uses no code or server until its new user has named it."""

import shlex
import shutil
import sqlite3

import pytest
from platformdirs import user_data_path

import mlxq
from mlxq.errors import SetupError
from mlxq_bulk.running.run_folder import stored_settings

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
    with pytest.raises(SetupError, match=r"another user.*--convert cat$"):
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
    with pytest.raises(SetupError, match=f"--schema {tmp_path}/shop.py:Shop"):
        command(tmp_path / "out.jsonl")
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def project(runner, tmp_path):
    """Return the output of a run with a command, a class and examples."""
    (folder := tmp_path / "first" / "in").mkdir(parents=True)
    (folder / "a.x").write_text("a")
    (shop := folder.parent / "shop.py").write_text(SHOP)
    runner.answer = lambda job: {"name": "a"}
    code = {"convert": """sh -c 'cat "$1"' sh {}""", "schema": f"{shop}:Shop", "retries": 1}
    examples = [{"text": "b", "name": "b"}]
    mlxq.extract(folder, output := folder.parent / "out.jsonl", examples=examples, **code)
    (folder.parent / "ran").unlink()
    return output


@pytest.mark.parametrize("more", [{}, {"retry_failed": True}])
def test_the_flags_in_a_refusal_can_be_pasted_and_are_needed_once(project, as_another_user, more):
    as_another_user()
    with pytest.raises(SetupError) as refusal:
        mlxq.update(project)
    words = shlex.split(str(refusal.value).partition("yourself: ")[2])
    assert words[::2] == ["--convert", "--schema"]
    mlxq.update(project, convert=words[1], schema=words[3], **more)
    assert mlxq.update(project).tally.ran == 0


def test_a_class_may_be_edited_or_moved_but_a_changed_copy_is_not_imported(project, tmp_path):
    (project.parent / "shop.py").write_text(SHOP + "# edited")
    mlxq.update(project)
    same, changed = (shutil.copytree(project.parent, tmp_path / n) for n in ("same", "changed"))
    mlxq.update(same / project.name)
    (changed / "ran").unlink()
    (changed / "shop.py").write_text(SHOP + "# by someone else")
    with pytest.raises(SetupError, match=f"yourself: --schema {changed}/shop.py:Shop"):
        mlxq.update(changed / project.name)
    assert not (changed / "ran").exists()


@pytest.mark.parametrize("group", ["job", "where"])
def test_code_under_another_setting_is_refused(run, runner, tmp_path, group):
    run("in.csv", "text\na\n")
    (shop := tmp_path / "shop.py").write_text(SHOP)
    with (db := sqlite3.connect(tmp_path / "out.jsonl.mlxq" / "run.sqlite")):
        place = f"$.settings.{group}.schema"
        db.execute("UPDATE state SET json = json_set(json, ?, ?)", [place, f"{shop}:Shop"])
    db.close()
    with pytest.raises(SetupError, match="mlxq did not write: schema"):
        mlxq.update(tmp_path / "out.jsonl")
    assert not (tmp_path / "ran").exists()


def test_a_damaged_key_is_named(project, as_another_user):
    as_another_user()
    (key := user_data_path("mlxq", ensure_exists=True) / "signing-key").touch()
    with pytest.raises(SetupError, match=f"{key} is damaged"):
        mlxq.update(project)


@pytest.mark.parametrize(
    ("given", "then"),
    [
        ({"redis": "redis://127.0.0.1:1/0"}, {"redis": "redis://127.0.0.1:1/0"}),
        ({"remote": True}, {"remote": True}),
        ({"redis": ""}, {}),
    ],
)
def test_no_row_goes_to_another_users_redis_unasked(run, tmp_path, as_another_user, given, then):
    run("in.csv", "text\na\n", redis="redis://127.0.0.1:1/0")
    mlxq.update(output := tmp_path / "out.jsonl")
    as_another_user()
    with pytest.raises(SetupError, match=r"yourself: --redis redis://127\.0\.0\.1:1/0$"):
        mlxq.update(output)
    mlxq.update(output, **given)
    mlxq.update(output)
    assert stored_settings(output).where == then
