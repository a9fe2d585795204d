"""What a producer finds afterwards, and what Redis's own history shows."""

import json
import re
from collections import Counter, defaultdict

from celery import states

from mlxq.store.states import batches_of
from mlxq.store.store import Store
from mlxq.store.tenants.usage import read_usage
from tests.rig.servers import tasks_on

RESULT = b"celery-task-meta-"
PAUSED, TAKEN = b"mlxq:v1:waiting:paused", b"mlxq:v1:unacked:messages"
STOP = b"mlxq:v1:stop:"
_FOR_EVER = """
local found = {}
for _, key in ipairs(KEYS) do
  if redis.call('TTL', key) == -1 then found[#found + 1] = key end
end
return found
"""


class Audit:
    def __init__(self, work, server, listener, fingerprints):
        """`fingerprints` has those of the models that jobs name, and under None the default's."""
        self._work, self._fingerprints = work, fingerprints
        self._redis = server.client
        self._states, self._values = {}, {}
        for ids in batches_of(work.before):
            stored = self._redis.mget([RESULT + each.encode() for each in ids])
            for task_id, each in zip(ids, stored, strict=True):
                meta = json.loads(each or '{"status": "PENDING", "result": null}')
                self._states[task_id], self._values[task_id] = meta["status"], meta["result"]
        self.problems = []
        self.lost = [job for job in work.answers if self._states[job] not in states.READY_STATES]
        self.problems += [f"{job} is lost: it is {self._states[job]}" for job in self.lost]
        self.endings = Counter(self._states[job] for job in work.answers)
        self._check_answers()
        self._check_callbacks()
        self._check_history(server.history())
        if listener:
            self._check_events(listener.endings)
        self._check_usage()
        self._check_keys()

    def _is_due(self, task_id):
        return all(self._states[job] == "SUCCESS" for job in self._work.before[task_id])

    def _check_answers(self):
        for job, answer in self._work.answers.items():
            state, value = self._states[job], self._values[job]
            if job in self._work.oversized or job in self._work.failing:
                code = "context_exceeded" if job in self._work.oversized else "invalid_job"
                is_right = state == "FAILURE" and value["exc_message"][1] == code
            elif state == "SUCCESS":
                weights = self._fingerprints[self._work.models.get(job)]
                own = job, self._work.retries.get(job, job), answer, weights
                is_right = (
                    tuple(value[key] for key in ("id", "metadata", "text", "fingerprint")) == own
                )
                is_right = is_right and self._is_due(job)
            else:
                is_right = not self._is_due(job) or (
                    state == "REVOKED" and job in self._work.revoked
                )
            if not is_right and job not in self.lost:
                self.problems.append(f"{job} ended wrongly: {state} {value!r:.200}")

    def _check_callbacks(self):
        sent = defaultdict(list)
        for task_id, (argument,) in tasks_on(self._redis, "celery"):
            sent[task_id].append(argument if isinstance(argument, list) else [argument])
        self.callbacks_twice = sum(len(copies) > 1 for copies in sent.values())
        for task_id in self._work.callbacks:
            if self._is_due(task_id):
                wanted = [[self._values[job] for job in self._work.before[task_id]]]
            else:
                wanted = []
                if self._states[task_id] not in states.PROPAGATE_STATES:
                    self.problems.append(f"the chain or chord of {task_id} never ended")
            if sent[task_id] != wanted:
                self.problems.append(f"{task_id} was sent {len(sent[task_id])} times, or wrongly")

    def _check_history(self, history):
        starts, endings, revoked = Counter(), defaultdict(set), set()
        paused, leased_in_a_pause = set(), 0
        for command, *arguments in history:
            if arguments[:1] == [PAUSED]:
                (paused.add if command.upper() == b"HSETNX" else paused.discard)(arguments[1])
            elif command.upper() == b"HSET" and arguments[0] == TAKEN and b"queue:mlxq" in paused:
                leased_in_a_pause += re.match(rb"mlxq(\n|\x06|\.any:)", arguments[2]) is not None
            if command.upper() not in (b"SET", b"SETEX"):
                continue
            key, value = arguments[0], arguments[1 + (command.upper() == b"SETEX")]
            if key.startswith(STOP):
                revoked.add(key.removeprefix(STOP))
            elif key.startswith(RESULT):
                job, state = key.removeprefix(RESULT), json.loads(value)["status"]
                if state == "STARTED":
                    starts[job] += 1
                    if job.decode() in self._work.never_due:
                        self.problems.append(f"{job.decode()} started before its countdown ended")
                    if endings[job]:
                        self.problems.append(f"{job.decode()} started after its ending")
                else:  # A revoke is first noted, and later given its partial result.
                    endings[job].add(state if state == "REVOKED" else value)
                if state == "SUCCESS" and job in revoked:
                    self.problems.append(f"{job.decode()} succeeded after its revoke was stored")
        if leased_in_a_pause:
            self.problems.append(f"{leased_in_a_pause} job(s) were taken from a paused queue")
        self.jobs_twice = sum(count > 1 for count in starts.values())
        self.problems += [f"{j.decode()} has two endings" for j, e in endings.items() if len(e) > 1]

    def _check_events(self, heard):
        """Each job that was sent has told monitors its true ending, and no other."""
        for job in filter(self._is_due, self._work.answers):
            if set(heard[job]) != {self._states[job]} and job not in self.lost:
                self.problems.append(f"{job} is {self._states[job]}, but events told {heard[job]}")

    def _check_usage(self):
        """Each job that a worker has ended counts once, with the tokens of its stored result."""
        wanted, counted, store = Counter(), Counter(), Store(self._work.app)
        sent = [job for job in self._work.answers if self._is_due(job) and job not in self.lost]
        statuses = (status for ids in batches_of(sent) for status in store.states.read(ids))
        for job, status in zip(sent, statuses, strict=True):
            outcome = {"SUCCESS": "succeeded", "FAILURE": "failed"}.get(status.state, "revoked")
            own = {
                "jobs": 1,
                outcome: 1,
                **status.result.usage.model_dump(exclude={"reasoning_tokens"}),
            }
            wanted.update({(self._work.tenants[job], name): count for name, count in own.items()})
        for line in read_usage(store.results):
            own = line.model_dump(exclude={"day", "tenant", "model"})
            counted.update({(line.tenant, name): count for name, count in own.items()})
        if wrong := (wanted - counted) + (counted - wanted):
            self.problems.append(f"the usage differs from the endings by {dict(wrong)}")

    def _check_keys(self):
        for keys in batches_of(self._redis.scan_iter(count=10_000)):
            for key in keys:
                if key.startswith(b"mlxq:v1:document:") and not self.lost:
                    self.problems.append(f"the document of {key.decode()} has outlived its jobs")
            for key in self._redis.eval(_FOR_EVER, len(keys), *keys):
                if (
                    not key.startswith((b"_kombu.", b"mlxq:v1:usage:", b"mlxq:v1:recipe"))
                    and key != b"celery"
                ):
                    self.problems.append(f"the key {key.decode()} is left, and never expires")
