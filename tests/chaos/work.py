"""The jobs of a chaos run. Each has an answer that only it can give."""

import base64
import hashlib
import string
from dataclasses import dataclass, field

from celery import chain, chord

from mlxq import ExtractJob
from mlxq.store.operating.retries import Retries
from mlxq.store.store import Store
from tests.documents import pdf
from tests.rig.several_models import NAMES

FIRST_BYTE_TOKEN = 3
DOCUMENTS = [pdf("One page."), pdf(*["A page with a line of words on it, and more."] * 4)]
OVERSIZED = "word " * 1_000_000


def _only(job_id):
    return {"type": "object", "properties": {"id": {"const": job_id}}, "required": ["id"]}


@dataclass
class Work:
    app: object
    random: object
    prefix: str = ""
    """It keeps the ids of one stretch apart from the others'."""
    is_light: bool = False
    """Most jobs are then short and plain, so that a million of them end within hours."""
    models: dict = field(default_factory=dict)
    """By job id, the model that it names, if it names one."""
    retries: dict = field(default_factory=dict)
    """The id of each retry, with that of the job that had failed."""
    failing: set = field(default_factory=set)
    """Jobs that fail for lack of their recipe, and succeed when they are retried after its push."""
    answers: dict = field(default_factory=dict)
    """By job id. None for a job that goes on until it is revoked."""
    before: dict = field(default_factory=dict)
    """For a job or a callback, the jobs that must succeed before it is sent."""
    callbacks: set = field(default_factory=set)
    """The web app's tasks. No worker takes them, so they can be counted on its queue."""
    tenants: dict = field(default_factory=dict)
    chords: int = 0
    documents: int = 0
    revoked: set = field(default_factory=set)
    oversized: set = field(default_factory=set)
    never_due: list = field(default_factory=list)
    """Jobs whose countdown only a worker with a fast clock would take to be over."""
    _to_revoke: list = field(default_factory=list)

    def send(self, count):
        goal = len(self.answers) + count
        while (left := goal - len(self.answers)) > 0:
            kinds = [self._lone] * 6 + [self._doomed, self._document]
            kinds += [self._chain, self._chord] * (left >= 6)
            self.random.choice([self._lone] if self._is_plain() else kinds)()
            if self.is_light and len(self._to_revoke) > 10:  # Or endless jobs would fill the batch.
                self.revoke()

    def send_failing(self):
        """Send a job whose recipe is not there yet. `retry` pushes that."""
        job_id = self._next_id()
        self.answers[job_id], self.before[job_id], self.tenants[job_id] = "", [], None
        self.failing.add(job_id)
        fields = {"recipe": job_id, "text": "a", "metadata": job_id}
        self.app.send_task("mlxq.extract", kwargs=fields, queue="mlxq", task_id=job_id)

    def retry(self):
        """Retry each job that has failed so far. Two operators do, and get one new job."""
        store = Store(self.app)
        for job_id in sorted(self.failing - set(self.retries.values())):
            if store.states.read([job_id])[0].result:
                store.recipes.push(job_id, {"schema": _only(job_id), "show_schema": False})
                (new_id,) = {Retries(store).retry(job_id).id for _ in range(2)}
                self.retries[new_id] = job_id
                self.answers[new_id], self.before[new_id] = f'{{"id": "{job_id}"}}', []
                self.tenants[new_id] = None

    def _is_plain(self):
        return self.is_light and self.random.random() < 0.93

    def _next_id(self):
        return f"{self.prefix}job-{len(self.answers)}"

    def send_oversized(self):
        for _ in range(2):
            job = self._job()
            self.oversized.add(job.id)
            job.apply_async(kwargs={"prompt": OVERSIZED})

    def send_countdown(self):
        """Its countdown is shorter than a clock's error. It is revoked with the next ones."""
        job = self._job(is_doomed=True)
        self.never_due.append(job.id)
        job.apply_async(countdown=500)

    def revoke_strangers(self, count):
        self.app.control.revoke([f"stranger-{number}" for number in range(count)])

    def revoke(self, may_broadcast=True):
        """A job that would not end gets mlxq's own revoke, since a broadcast can go unheard."""
        states = Store(self.app).states
        for job_id in self._to_revoke:
            if self.answers[job_id] is None or job_id in self.never_due or not may_broadcast:
                states.revoke([], states.stop_keys([job_id], None))
            if may_broadcast and (self.answers[job_id] is not None or job_id in self.never_due):
                self.app.control.revoke(job_id)
            self.revoked.add(job_id)
        self._to_revoke.clear()

    def _lone(self):
        self._job().apply_async(expires=self.random.choice([None, 500]))

    def _doomed(self):
        self._job(is_doomed=True).apply_async()

    def _document(self):
        """Half of them carry their file, and the others find it in Redis, where many share one."""
        job_id, own = self._next_id(), self.random.choice(DOCUMENTS)
        self.answers[job_id], self.before[job_id] = f'{{"id": "{job_id}"}}', []
        self.tenants[job_id] = tenant = self.random.choice([None, "ann"])
        self._to_revoke += [job_id] * (self.random.random() < 0.15)
        self.documents += 1
        fields = {"recipe": {"schema": _only(job_id), "show_schema": False, "chunk_tokens": 64}}
        fields |= {"metadata": job_id, "tenant": tenant}
        if self.random.random() < 0.5:
            fields["document"] = f"data:;base64,{base64.b64encode(own).decode()}"
            self.app.send_task("mlxq.extract", kwargs=fields, queue="mlxq", task_id=job_id)
        else:
            job = ExtractJob(**fields, stored_document=hashlib.sha256(own).hexdigest())
            Store(self.app).send(job_id, job, document=own)

    def _chain(self):
        first = self._job(is_doomed=self.random.random() < 0.15)
        second = self._job(after=[first])
        chain(first, second, self._callback(after=[second]))()

    def _chord(self):
        self.chords += 1
        size = self.random.randint(2, 5)
        parts = [self._job(is_doomed=self.random.random() < 0.05) for _ in range(size)]
        chord(parts)(self.random.choice([self._job, self._callback])(after=parts))

    def _callback(self, after):
        task_id = f"{self.prefix}callback-{len(self.callbacks)}"
        self.callbacks.add(task_id)
        self.before[task_id] = [job.id for job in after]
        return self.app.signature("webapp.save", task_id=task_id)

    def _job(self, after=(), is_doomed=False):
        job_id = self._next_id()
        letter, is_plain = self.random.choice(string.ascii_letters), self._is_plain()
        length = self.random.randint(1, 3) if is_plain else self.random.randint(5, 60)
        plain = {"logit_bias": {FIRST_BYTE_TOKEN + ord(letter): 100}, "max_tokens": length}
        kinds = [
            (plain, letter * length),
            ({**plain, "temperature": 0.5}, letter * length),
            ({"choices": [job_id]}, job_id),
            ({"json_schema": _only(job_id), "show_schema": False}, f'{{"id": "{job_id}"}}'),
            ({**plain, "regex": f"{job_id}[a-zA-Z]{{9}}", "max_tokens": 99}, job_id + letter * 9),
        ]
        kinds = kinds[:1] if is_plain or self._is_plain() else kinds
        if is_doomed:
            self._to_revoke.append(job_id)
            kinds += [({**plain, "max_tokens": 90_000}, None)] * (0 if is_plain else 3)
        fields, self.answers[job_id] = self.random.choice(kinds)
        self.before[job_id] = [job.id for job in after]
        fields = {"prompt": "{input}" if after else job_id, "metadata": job_id, **fields}
        self.tenants[job_id] = None
        if not is_plain or self.random.random() < 0.2:
            fields["user"] = [None, "u", "v"][len(self.answers) % 3]
            fields["tenant"] = self.tenants[job_id] = self.random.choice([None, None, "ann", "bob"])
        fields["stream"] = not is_plain and self.random.random() < 0.1
        if not is_plain and self.answers[job_id] and self.random.random() < 0.15:
            fields["model"] = self.models[job_id] = self.random.choice(NAMES)
        return self.app.signature("mlxq.generate", kwargs=fields, queue="mlxq", task_id=job_id)
