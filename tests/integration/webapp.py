"""A web app's Celery side. It is plain Celery, and never imports mlxq."""

import os

from celery import Celery


def make_app(url):
    return Celery("webapp", broker=url, backend=url)


app = make_app(os.environ.get("WEBAPP_REDIS"))


@app.task(name="webapp.fetch")
def fetch(page):
    return f"The text of page {page}."


@app.task(name="webapp.save", bind=True)
def save(self, value, key):
    """Counts its runs under `key`, and says where it ran."""
    self.backend.client.incr(key)
    return {"value": value, "queue": self.request.delivery_info["routing_key"]}


@app.task(name="webapp.echo")
def echo(value):
    return value
