import json

import pytest

from mlxq.errors import SetupError
from mlxq.settings import read_settings
from mlxq.store.connection import celery_app

BROKER, BACKEND = "redis://:hunter2@broker:1/3", "redis://results:2/4"
PLAIN = f"broker_url = {BROKER!r}\nresult_backend = {BACKEND!r}\nresult_expires = 60\n"
APP = f"""
from celery import Celery
web = Celery(broker={BROKER!r}, backend={BACKEND!r}, set_as_current=False)
web.conf.update(result_expires=60, accept_content=["pickle"], task_always_eager=True)
"""
DJANGO = f"""
REDIS_HOST = "not Celery's"
CELERY_BROKER_URL, CELERY_RESULT_BACKEND, CELERY_RESULT_EXPIRES = {BROKER!r}, {BACKEND!r}, 60
"""
OLD = f"BROKER_URL, CELERY_RESULT_BACKEND, CELERY_TASK_RESULT_EXPIRES = {BROKER!r}, {BACKEND!r}, 60"
JSON = json.dumps({"broker_url": BROKER, "result_backend": BACKEND, "result_expires": 60})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def conf(**flags):
    return celery_app(read_settings(**flags)).conf


@pytest.mark.parametrize(
    ("name", "text", "source"),
    [
        ("plain.py", PLAIN, "plain.py"),
        ("plain_module.py", PLAIN, "plain_module"),
        ("with_app.py", APP, "with_app:web"),
        ("has_app.py", APP, "has_app"),
        ("django_style.py", DJANGO, "django_style"),
        ("old.py", OLD, "old.py"),
        ("settings.json", JSON, "settings.json"),
    ],
    ids=lambda value: value[:12],
)
def test_each_way_of_writing_an_apps_settings_gives_the_same(folder, name, text, source):
    (folder / name).write_text(text)
    found = conf(celery_config=source)
    assert (found.broker_url, found.result_backend, found.result_expires) == (BROKER, BACKEND, 60)
    assert (found.accept_content, found.task_always_eager) == (["json"], False)
    assert found.get("redis_host") is None


def test_a_flag_beats_the_apps_settings(folder):
    (folder / "c.py").write_text(PLAIN)
    found = conf(celery_config="c.py", redis_url="redis://other/", result_expires=0)
    assert (found.broker_url, found.result_backend) == ("redis://other", BACKEND)
    assert found.result_expires == 0


def test_results_stay_on_the_broker_for_seven_days_by_default():
    found = conf(redis_url="rediss://host")
    assert found.broker_url == found.result_backend == "rediss://host?ssl_cert_reqs=required"
    assert found.result_expires == 7 * 24 * 3600


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = 1", "no Celery setting"),
        ("result_serializer = 'pickle'", "must be json"),
        ("result_backend = 'localhost:6379'", "the result backend must look like redis://"),
        ("result_backend = 'rpc://'", "rpc:// keeps no result"),
        ("broker_url = 'sentinel://:hunter2@a;sentinel://:hunter2@b'", "master_name=NAME"),
        ("broker_url = 'sentinel://:hunter2@a/0;sentinel://b/1'", "one login and database"),
        ("broker_url = 'amqp://a:hunter2@host'", "the Redis URL must look like redis://"),
        ("broker_url = 'redis://:hunter2@host:99999'", "must look like"),
        ("broker_url = 'redis://:hunter2@host?ssl_cert_reqs=none'", "must look like"),
        ("broker_url = 'rediss://:hunter2@host?ssl_cert_reqs=no'", "ssl_cert_reqs must be"),
        ("broker_url = 'redis://:hunter2@host", "SyntaxError in .*c.py, line 1"),
        ("import os\nos.environ['hunter2']", "KeyError in .*c.py, line 2"),
        ("result_backend = 'djangodb'", "a name such as django-db"),
        ("import missing_module", "missing_module"),
    ],
)
def test_wrong_settings_are_named_without_the_password(folder, text, cause):
    (folder / "c.py").write_text(text)
    with pytest.raises(SetupError, match=cause) as caught:
        conf(celery_config="c.py")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("backend", ["django-db", "django-cache", "db+postgresql://host/shop"])
def test_for_a_backend_that_is_not_redis_results_are_on_the_broker_and_relayed(backend):
    found = conf(redis_url="redis://host/2", result_backend=backend)
    assert (found.result_backend, found.mlxq_relays) == ("redis://host/2", True)
