"""`status`, `result`, `revoke`, `doctor`, `service` and `up`."""

import getpass
import json
import plistlib
import re
import shlex
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from examples.servers import child
from mlxq import Client
from mlxq_api.processes import free_port
from tests.support import MLXQ, ROOT, is_alive, wait_for, whole_lines


def test_status_shows_workers_dead_letters_and_a_queue_with_no_worker(mlxq, bare, smallest):
    bare.send({"prompt": "a"}, queue="mlxq.gone", priority=9)
    bare.redis.lpush("mlxq", "hello")
    with bare.worker(smallest, "--log-format", "json"):
        bare.run(prompt="private", max_tokens=2)
        shown = mlxq("status", "--redis", bare.url).stdout
        overview = json.loads(mlxq("status", "--json", MLXQ_REDIS_URL=bare.url).stdout)
    for text in (
        "smallest",
        "1 dead letter",
        "it is not JSON",
        "mlxq.gone has 1 job(s) and no worker",
    ):
        assert text in shown
    assert {"name": "mlxq.gone", "jobs": 1, "workers": 0} in overview["queues"]
    assert overview["workers"][0]["state"] == "ready"
    (line,) = [entry for entry in map(json.loads, bare.log().splitlines()) if "ending" in entry]
    assert line["completion_tokens"] == 2
    assert "private" not in bare.log()


def test_result_and_revoke_act_on_one_job(mlxq, system):
    done = system.send({"prompt": "a", "choices": ["yes"]})
    printed = mlxq("result", done.id, "--wait", "60", "--redis", system.url)
    assert (printed.returncode, json.loads(printed.stdout)["result"]["text"]) == (0, "yes")
    assert "ended already" in mlxq("revoke", done.id, "--redis", system.url).stderr
    with system.endless_jobs(1) as (running,):
        assert mlxq("revoke", running.id, "--redis", system.url).returncode == 0
        printed = mlxq("result", running.id, "--wait", "60", "--redis", system.url)
    assert (printed.returncode, json.loads(printed.stdout)["state"]) == (1, "REVOKED")


@pytest.mark.long
def test_doctor_passes_a_sound_system(mlxq, system, tiny):
    done = mlxq("doctor", "--model", tiny, "--redis", system.url)
    assert done.returncode == 0, done.stdout
    for subject in ("Redis", "workers", "BLAS", "model.*packed", "batch", "schema", "revoke"):
        assert re.search(f"^ok +{subject}", done.stdout, re.MULTILINE)


@pytest.mark.long
def test_doctor_names_each_mismatch_and_a_redis_that_forgets(mlxq, bare, smallest, tmp_path):
    config = {
        "broker_url": bare.url,
        "result_backend": bare.url[:-1] + "3",
        "broker_transport_options": {"global_keyprefix": "app:"},
    }
    (tmp_path / "app.json").write_text(json.dumps(config))
    with bare.worker(smallest):
        done = mlxq("doctor", "--no-load", "--celery-config", "app.json")
    assert done.returncode == 1
    assert "the producer's broker key prefix is 'app:', and that of the worker" in done.stdout
    assert "the producer's result database is '3'" in done.stdout
    bare.redis.config_set("appendonly", "no")
    bare.redis.lpush("app:mlxq", "a job")
    done = mlxq("doctor", "--no-load", "--redis", bare.url)
    assert "appendonly off" in done.stdout
    assert "with the key prefix 'app:'" in done.stdout


@pytest.mark.long
def test_doctor_passes_over_another_app_and_the_turns_of_tenants(mlxq, bare, smallest):
    other = bare.url[:-1] + "2"
    with bare.worker(smallest), bare.worker(smallest, "--redis", other, log="other.log"):
        bare.redis.lpush("mlxq:v1:waiting:turns:mlxq", "a tenant")
        done = mlxq("doctor", "--no-load", "--redis", bare.url)
    assert (done.returncode, "1 running" in done.stdout) == (0, True), done.stdout


@pytest.mark.long
def test_a_service_keeps_its_secrets_apart_and_its_command_runs(mlxq, bare, smallest, tmp_path):
    folder = tmp_path / 'my "100%" $units'
    for system in ("launchd", "systemd"):
        flags = ["--system", system, "--folder", folder, "--model", smallest, "--name", "kept"]
        flags += ["--drain", "100"]
        assert (
            mlxq(
                "service", "install", *flags, MLXQ_REDIS_URL=bare.url, HF_TOKEN="hunter2"
            ).returncode
            == 0
        )
    plist, unit = ((folder / f"mlxq-worker.{kind}").read_text() for kind in ("plist", "service"))
    assert not re.search("hunter2|redis:", plist + unit)
    assert "TimeoutStopSec=120" in unit
    assert (folder / "mlxq-worker.json").stat().st_mode & 0o777 == 0o600
    command = plistlib.loads(plist.encode())["ProgramArguments"]
    assert (
        shlex.split(re.search("ExecStart=(.*)", unit)[1].replace("%%", "%").replace("$$", "$"))
        == command
    )
    log = tmp_path / "service.log"
    with child(command, log, lambda: b"ready:" in log.read_bytes()):
        assert bare.run(prompt="a", max_tokens=1)["model"] == "kept"


def test_a_service_for_boot_runs_as_this_user_and_is_installed_by_root(mlxq, tmp_path):
    flags = ["service", "install", "--at-boot", "--named-only", "--wire-memory"]
    home = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path / ".config")}
    said = [mlxq(*flags, "--system", system, **home).stderr for system in ("launchd", "systemd")]
    assert "sudo launchctl bootstrap system /Library/LaunchDaemons/mlxq-worker.plist" in said[0]
    assert "sudo systemctl enable --now mlxq-worker.service" in said[1]
    plist, unit, variables = (
        next(tmp_path.rglob(f"mlxq-worker.{kind}")) for kind in ("plist", "service", "json")
    )
    assert plist.parent == unit.parent == variables.parent  # Neither starts at login as well.
    job = plistlib.loads(plist.read_bytes())
    assert job["UserName"] == getpass.getuser()
    assert job["EnvironmentVariables"] == {"HOME": str(tmp_path)}
    assert {f"User={getpass.getuser()}", "WantedBy=multi-user.target"} < {*unit.read_text().split()}
    saved = json.loads(variables.read_text())
    assert (saved["MLXQ_NAMED_ONLY"], saved["MLXQ_WIRE_MEMORY"]) == ("True", "True")


def test_a_port_that_answers_is_taken_even_if_a_bind_would_succeed(mlxq, bare, tmp_path):
    try:
        theirs = socket.create_server(("::1", port := free_port()), family=socket.AF_INET6)
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    redis = ["--redis", bare.url, "--port"]
    with theirs:
        for command in (["up", "--data=.", "--redis-port"], ["api", *redis], ["flower", *redis]):
            done = mlxq(*command, port)
            assert (done.returncode, f"{port}: it is already in use" in done.stderr) == (2, True)


def test_flower_refuses_an_open_address_with_no_login_and_an_unknown_flag(mlxq, bare):
    for flag, cause in (("--host=0.0.0.0", "FLOWER_BASIC_AUTH"), ("--colour", "no flag --colour")):
        done = mlxq("flower", "--redis", bare.url, flag)
        assert (done.returncode, cause in done.stderr) == (2, True)


@pytest.mark.long
def test_up_serves_restarts_a_part_keeps_its_data_and_leaves_nothing_behind(smallest, tmp_path):
    ports = {flag: free_port() for flag in ("--redis-port", "--port", "--flower-port")}
    command = [MLXQ, "up", "--model", smallest, "--data", str(tmp_path / "data")]
    command += [f"{flag}={port}" for flag, port in ports.items()]
    log, client = tmp_path / "up.log", Client(f"redis://127.0.0.1:{ports['--redis-port']}/0")

    def have_ended(processes):
        return not any(is_alive(process.pid) for process in processes)

    with child(command, log, lambda: b"Try:" in log.read_bytes()) as up:
        curl = wait_for(lambda: re.search("curl .*", whole_lines(log)))[0]
        assert b"chat.completion" in subprocess.check_output(curl, shell=True)
        assert httpx.get(f"http://127.0.0.1:{ports['--flower-port']}/").status_code == 401
        done = client.submit("a", choices=["yes"])
        done.get(60)
        next(p for p in psutil.Process(up.pid).children() if "redis" in p.name()).kill()
        assert done.get(60).text == "yes"
        servers = psutil.Process(up.pid).children()
        parts = psutil.Process(up.pid).children(recursive=True)
        up.send_signal(signal.SIGINT)
        assert (up.wait(60), have_ended(servers)) == (0, True)
        wait_for(lambda: have_ended(parts))  # A worker's helpers end once they see that it is gone.
    assert "Redis ended with status -9" in log.read_text()

    with child(command, log, lambda: b"loading" in log.read_bytes()) as up:
        parts = psutil.Process(up.pid).children(recursive=True)
        up.kill()
        wait_for(lambda: have_ended(parts))


@pytest.mark.long
def test_up_runs_two_models_within_one_budget(smallest, tiny, tmp_path, mlxq):
    ports = {flag: free_port() for flag in ("--redis-port", "--port", "--flower-port")}
    flags = ["--model", smallest, "--model", tiny, "--data", str(tmp_path / "data")]
    flags += ["--alias", "gpt-4o-mini", "--alias", "gpt-4o=tiny"]
    flags += [f"{flag}={port}" for flag, port in ports.items()]
    log, redis = tmp_path / "up.log", f"redis://127.0.0.1:{ports['--redis-port']}/0"
    with child([MLXQ, "up", *flags, "--memory=1GB"], log, lambda: b"Try:" in log.read_bytes()):
        client = Client(redis)
        asked = (None, "gpt-4o-mini", "gpt-4o", "tiny")
        answered = [client.generate("a", max_tokens=1, model=name).model for name in asked]
        overview = json.loads(mlxq("status", "--json", "--redis", redis).stdout)
    assert (answered, overview["warnings"]) == (["smallest", "smallest", "tiny", "tiny"], [])
    caches = [worker["statistics"]["cache_limit"] for worker in overview["workers"]]
    assert caches[0] == caches[1]
    assert 0.9e9 < sum(caches) * 5 / 3 < 1e9  # Caches get three fifths of what the weights leave.
    assert "two models would have the name" in mlxq("up", *flags, "--model", "other/tiny").stderr


def test_the_example_chord_sums_up_pages_and_leaves_out_one_that_fails(
    system, tmp_path, monkeypatch
):
    for name, text in {"a": "One {input}.", "b": "Two.", "c": "1 " * 120_000}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("MLXQ_REDIS_URL", system.url)
    command = [sys.executable, ROOT / "examples/summarise.py", *"abc"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (bool(done.stdout.strip()), done.stderr) == (
        True,
        "(1 page(s) failed and were left out)\n",
    )
