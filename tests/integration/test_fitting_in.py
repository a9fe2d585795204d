"""Joining an app whose Redis is not the default one."""

import subprocess
import sys

import pytest
from celery import Celery, chain, chord
from redis import Redis

from mlxq import Client
from mlxq_api.processes import free_port
from tests.rig.servers import RedisServer, SentinelGroup, tasks_on
from tests.rig.workers import WorkerProcess
from tests.support import ENDLESS, wait_for

JOB = {"prompt": "a", "choices": ["b"]}


def job(app, **fields):
    return app.signature("mlxq.generate", kwargs=fields, queue="mlxq")


def test_an_app_with_prefixes_two_databases_a_password_and_routes(tmp_path, smallest):
    with RedisServer(tmp_path, password="hunter2") as server:
        address = f"redis://:hunter2@127.0.0.1:{server.port}"
        settings = {
            "broker_url": f"{address}/1",
            "broker_transport_options": {
                "global_keyprefix": "shop:",
                "sep": ":",
                "priority_steps": list(range(10)),
            },
            "result_backend_transport_options": {"global_keyprefix": "done"},
            "result_compression": "zlib",
            "task_routes": {"webapp.save": {"queue": "db"}},
        }
        config = tmp_path / "celeryconfig.py"
        config.write_text("\n".join(f"{name} = {value!r}" for name, value in settings.items()))
        where = ["--celery-config", str(config), "--result-backend", f"{address}/2"]
        flags = ["--model", smallest, "--result-expires", "600", *where]
        broker, backend = (Redis.from_url(f"{address}/{database}") for database in (1, 2))
        with (
            Celery(backend=f"{address}/2", config_source=settings) as app,
            WorkerProcess(tmp_path / "worker.log", flags) as worker,
        ):
            body = job(app).set(priority=4)
            joined = chord([job(app, **JOB), job(app, **JOB)])(
                body.clone(kwargs={"choices": ["c"]})
            )
            assert joined.get(timeout=60)["text"] == "c"
            assert 0 < backend.ttl(f"done_celery-task-meta-{joined.id}") <= 600

            chain(job(app, **JOB), app.signature("webapp.save"))()
            wait_for(lambda: tasks_on(broker, "shop:db"))
            broker.lpush("shop:mlxq", "hello")
            wait_for(lambda: broker.llen("shop:mlxq:dead"))

            endless = job(app, **ENDLESS).delay()
            wait_for(lambda: endless.state == "STARTED")
            endless.revoke()
            wait_for(lambda: endless.state == "REVOKED")
            wait_for(lambda: backend.ttl(f"done_mlxq:v1:stop:{endless.id}") > 6 * 24 * 3600)

            command = [sys.executable, "-m", "mlxq_api", "generate", "a", "--choice", "d", *where]
            assert subprocess.check_output(command, timeout=60) == b"d\n"

            inspect = app.control.inspect(limit=1, timeout=30)
            told = str([inspect.conf(), inspect.stats(), inspect.report()])
            server.kill()
            wait_for(lambda: "waiting for Redis" in worker.log())
            server.start()
            assert job(app, **JOB).delay().get(timeout=60)
        assert "hunter2" not in worker.log() + told
        assert not server.client.keys()
        assert all(key.startswith(b"shop:") for key in broker.scan_iter())
        assert all(key.startswith(b"done_") for key in backend.scan_iter())


def test_tls_works_and_checks_the_certificate(tmp_path, smallest):
    if "tls-port" not in _settings_of_redis(tmp_path):
        pytest.skip("this redis-server was built without TLS")
    certificate, key, port = tmp_path / "redis.crt", tmp_path / "redis.key", free_port()
    make = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost -addext"
    names = "subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), names, "-keyout", key, "-out", certificate], check=True)
    tls = ["--tls-port", str(port), "--tls-cert-file", certificate, "--tls-key-file", key]
    url = f"rediss://127.0.0.1:{port}/0"
    flags, log = ["--model", smallest, "--redis"], tmp_path / "worker.log"
    with RedisServer(tmp_path, *tls, "--tls-auth-clients", "no") as server:
        with WorkerProcess(log, [*flags, url], until="certificate verify failed") as distrustful:
            assert distrustful.wait() == 2
        with (
            WorkerProcess(log, [*flags, f"{url}?ssl_ca_certs={certificate}"]),
            Celery(broker=server.url, backend=server.url) as app,
        ):
            assert chain(job(app, **JOB), job(app, choices=["c"]))().get(timeout=60)["text"] == "c"
            assert app.control.ping(limit=1, timeout=30)


def test_the_worker_warns_of_a_redis_that_forgets(bare, smallest):
    bare.redis.config_set("appendonly", "no", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    with bare.worker(smallest) as worker:
        assert "appendonly off" in worker.log()
        assert "noeviction" in worker.log()


def test_a_server_that_refuses_undeclared_keys_is_named_before_the_model_loads(bare, smallest):
    with bare.worker(smallest, fault="declared_keys_only", until="undeclared key") as worker:
        assert worker.wait() == 2
        assert "allow-undeclared-keys" in worker.log()
        assert "loading" not in worker.log()


@pytest.mark.long
def test_behind_sentinel_a_running_job_and_a_client_outlive_a_failover(tmp_path, smallest, mlxq):
    with (
        SentinelGroup(tmp_path, password="hunter2") as group,
        group.app() as app,
        WorkerProcess(
            tmp_path / "worker.log", ["--model", smallest, "--redis", group.url]
        ) as worker,
        Client(group.url) as client,
    ):
        running = client.submit(ENDLESS)
        wait_for(lambda: running.state() == "STARTED")
        group.fail_over()
        assert (
            chord([job(app, **JOB), job(app, **JOB)])(job(app, choices=["c"])).get(timeout=60)[
                "text"
            ]
            == "c"
        )
        running.revoke()
        assert running.result(60).text
        inspect = app.control.inspect(limit=1, timeout=30)
        told = str([wait_for(inspect.conf), inspect.stats(), inspect.report()])
        checked = mlxq("doctor", "--no-load", MLXQ_REDIS_URL=group.url)
        assert checked.returncode == 0, checked.stdout
        lost = mlxq("status", MLXQ_REDIS_URL=group.url.replace("=main", "=other"))
        assert "No master found for 'other'" in lost.stderr
        assert "hunter2" not in worker.log() + told + checked.stdout + lost.stderr


def _settings_of_redis(folder):
    with RedisServer(folder) as server:
        return server.client.config_get("tls-*")
