"""A monitor that hears every task event, as Flower would if it never lost its connection."""

import base64
import contextlib
import json
import threading
from collections import defaultdict

from redis import RedisError

ENDINGS = {"task-succeeded": "SUCCESS", "task-failed": "FAILURE", "task-revoked": "REVOKED"}


class Listener:
    def __init__(self, server):
        self._server = server
        self.endings = defaultdict(list)
        """By job id, the state that each event of an ending told."""

    def start(self):
        self._channel = self._server.client.pubsub()
        self._channel.psubscribe("*celeryev*")
        assert self._channel.get_message(timeout=60)
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def stop(self):
        """Return once every event that was published so far has been heard."""
        self._server.client.publish("celeryev-end", "")
        self._thread.join()
        self._channel.close()

    def _listen(self):
        with contextlib.suppress(RedisError):
            while True:
                message = self._channel.get_message(timeout=60)
                if message and not message["data"]:
                    return
                if message:
                    self._note(json.loads(base64.b64decode(json.loads(message["data"])["body"])))

    def _note(self, events):
        for event in events if isinstance(events, list) else [events]:
            if event["type"] in ENDINGS:
                self.endings[event["uuid"]].append(ENDINGS[event["type"]])
