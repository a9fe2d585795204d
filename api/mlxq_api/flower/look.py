"""Adds mlxq's tabs, buttons and script to Flower's templates, which have no blocks for them."""

from pathlib import Path

from flower.urls import settings
from tornado.template import Loader, Template

from mlxq.errors import SetupError

OWN = Path(__file__).parent

_ADDITIONS = [
    ("navbar.html", "</ul>", "tabs.html"),
    ("base.html", "</body>", "scripts.html"),
    ("task.html", '<section class="detail-card task-details-card"', "of_a_job.html"),
    ("worker.html", '<div class="worker-tabs">', "of_a_worker.html"),
    ("worker.html", "{% for name,value in worker['stats'].get('pool'", "of_a_batch.html"),
]
"""Each has one of Flower's templates, a text in it, and the template that goes before that."""


class Templates(Loader):
    """A template of ours takes the place of Flower's with the same name."""

    def __init__(self) -> None:
        super().__init__(settings["template_path"])
        for name, _, _ in _ADDITIONS:
            self.load(name)

    def _create_template(self, name: str) -> Template:
        own = OWN / "templates" / name
        text = (own if own.exists() else Path(self.root, name)).read_text("utf-8")
        for _, mark, addition in (each for each in _ADDITIONS if each[0] == name):
            if mark not in text:
                raise SetupError(f"this version of Flower has another {name}; install mlxq[flower]")
            text = text.replace(mark, f'{{% include "{addition}" %}}{mark}', 1)
        return Template(text, name=name, loader=self)
