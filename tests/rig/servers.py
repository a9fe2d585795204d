"""A Redis that can be killed and started again, and a network to it that can fail."""

import base64
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

from celery import Celery
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from mlxq_api.processes import free_port
from tests.support import wait_for


class RedisServer:
    """Its append-only files are all kept, so they are also the history of every write."""

    def __init__(self, folder, *flags, password=None, program="redis-server"):
        self._program = program
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = Redis("127.0.0.1", self.port, password=password, retry=Retry(NoBackoff(), 1))
        self._folder = folder
        self._earlier = []
        self._flags = [*flags, *(["--requirepass", password] if password else [])]

    def start(self):
        command = [self._program, "--bind", "127.0.0.1", "--port", str(self.port)]
        command += ["--appendonly", "yes", "--auto-aof-rewrite-percentage", "0", "--save", ""]
        command += ["--logfile", "redis.log", *self._flags]
        self._process = subprocess.Popen(command, cwd=self._folder)
        wait_for(lambda: self._process.poll() is not None or self._answers())
        assert self._process.poll() is None, (self._folder / "redis.log").read_text()

    def app(self):
        return Celery(broker=self.url, backend=self.url)

    def kill(self):
        self._process.kill()
        self._process.wait()

    @contextlib.contextmanager
    def frozen(self):
        """Connections stay open, and nothing answers on them."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def fill(self):
        """Set `maxmemory` below what is in use, so that no freed key makes room."""
        self.client.config_set("maxmemory", 100_000)

    def make_room(self):
        self.client.config_set("maxmemory", 0)

    def compact(self):
        """Rewrite a long append-only file, as Redis does by default, or a restart takes minutes."""
        for path in list(self._folder.glob("*/*.incr.aof")):
            if path.stat().st_size > 64 << 20:
                self._earlier.append(self._folder / f"history-{len(self._earlier)}")
                self._earlier[-1].hardlink_to(path)
                self.client.bgrewriteaof()
                wait_for(lambda path=path: not path.exists())

    def forget_history(self):
        (latest,) = self._folder.glob("*/*.incr.aof")
        self.client.bgrewriteaof()
        wait_for(lambda: not latest.exists())
        while self._earlier:
            self._earlier.pop().unlink()

    def history(self):
        """Every command that changed something, as a list of bytes."""
        (latest,) = [*self._folder.glob("*.aof"), *self._folder.glob("*/*.incr.aof")]
        for path in [*self._earlier, latest]:
            with path.open("rb") as file:
                while line := file.readline():
                    if line.startswith(b"*"):
                        count = int(line[1:])
                        yield [file.read(int(file.readline()[1:]) + 2)[:-2] for _ in range(count)]

    def _answers(self):
        with contextlib.suppress(RedisError):
            state = self.client.info()
            return state["process_id"] == self._process.pid and not state["loading"]
        return False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


class SentinelGroup:
    """A master, its replicas and one Sentinel. In all else it acts as the master of the moment.

    The replicas follow from the start, so the last master's files hold the whole history.
    """

    def __init__(self, folder, replicas=1, password=None):
        self._folder, self._password = folder, password
        self._port = free_port()
        self._servers = []
        for number in range(1 + replicas):
            (own := folder / f"redis-{number}").mkdir()
            flags = ["--repl-diskless-sync-delay", "0", "--repl-backlog-size", "256mb"]
            flags += ["--masterauth", password] if password else []
            flags += ["--replicaof", "127.0.0.1", str(self._servers[0].port)] if number else []
            self._servers.append(RedisServer(own, *flags, password=password))
        login = f":{password}@" if password else ""
        # Nothing listens at the first address, as when one Sentinel is down.
        addresses = (f"sentinel://{login}127.0.0.1:{port}/0" for port in (free_port(), self._port))
        self.bare_url = ";".join(addresses)
        self.url = f"{self.bare_url}?master_name=main"
        self._master = self._servers[0]

    def __getattr__(self, name):
        return getattr(self._master, name)

    def app(self):
        options = {"master_name": "main"}
        return Celery(
            broker=self.bare_url,
            backend=self.bare_url,
            broker_transport_options=options,
            result_backend_transport_options=options,
        )

    def fail_over(self):
        """Kill the master, once the replicas have all that was written before this call."""
        self._servers.remove(self._master)
        with self.client.pipeline(transaction=False) as writes:
            writes.set("mark", 1, ex=600).wait(len(self._servers), 30_000).execute()
        self._master.kill()
        by_port = {server.port: server for server in self._servers}
        self._master = wait_for(lambda: by_port.get(self._state()["port"]))
        wait_for(self._is_whole)

    def _state(self):
        return self._sentinel.sentinel_master("main")

    def _is_whole(self):
        with contextlib.suppress(RedisError):
            replicas = self._sentinel.sentinel_slaves("main")
            linked = [
                r for r in replicas if r["flags"] == "slave" and r["master-link-status"] == "ok"
            ]
            following = [r for r in linked if r["master-port"] == self._master.port]
            return self._state()["flags"] == "master" and len(following) == len(self._servers) - 1
        return False

    def __enter__(self):
        self._stack = contextlib.ExitStack()
        for server in self._servers:
            self._stack.enter_context(server)
        replicas = [server.client for server in self._servers[1:]]
        wait_for(lambda: all(r.info("replication")["master_link_status"] == "up" for r in replicas))
        wait_for(
            lambda: not any(r.info("persistence")["aof_rewrite_in_progress"] for r in replicas)
        )
        lines = [
            *("bind 127.0.0.1", f"port {self._port}", "logfile sentinel.log"),
            f"sentinel monitor main 127.0.0.1 {self._master.port} 1",
            "sentinel down-after-milliseconds main 1500",
            "sentinel failover-timeout main 3000",
            "sentinel parallel-syncs main 99",
            *([f"sentinel auth-pass main {self._password}"] if self._password else []),
        ]
        (self._folder / "sentinel.conf").write_text("\n".join(lines))
        process = subprocess.Popen(
            ["redis-server", "sentinel.conf", "--sentinel"], cwd=self._folder
        )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        self._sentinel = Redis("127.0.0.1", self._port, protocol=2, retry=Retry(NoBackoff(), 1))
        wait_for(self._is_whole)
        return self

    def __exit__(self, *_):
        self._stack.close()


def find_valkey():
    """Return the path of Valkey's server, which .ci/run installs, or None."""
    beside = Path(sys.prefix) / "valkey" / "bin"
    return shutil.which("valkey-server", path=f"{os.environ['PATH']}{os.pathsep}{beside}")


class Network:
    """A TCP relay between one worker and Redis."""

    def __init__(self, server):
        self._server = server
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self._sockets = set()
        self._silenced = set()
        self._ambush = None
        self._is_down = False
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for one in self._sockets.copy():
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def down(self):
        self._is_down = True
        self.cut()
        try:
            yield
        finally:
            self._is_down = False

    def silence(self):
        """Today's connections swallow everything from now on, as they do after a sleep."""
        self._silenced |= self._sockets.copy()

    def ambush(self, text, action, in_reply=True):
        """Drop the next reply, or request, that holds `text`, and call `action` instead."""
        sprung = threading.Event()
        self._ambush = text, action, in_reply, sprung
        return sprung

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(("127.0.0.1", self._server.port))
                except OSError:
                    near.close()
                    continue
                for ends in ((near, far, False), (far, near, True)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.add(ends[0])
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, target, is_reply):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and not self._is_down:
                ambush = self._ambush
                if ambush and ambush[2] == is_reply and ambush[0] in data:
                    self._ambush = None
                    ambush[1]()
                    ambush[3].set()
                    break
                if source not in self._silenced:
                    target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
        self._sockets.discard(source)
        source.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()


def tasks_on(redis, queue):
    """The id and the arguments of each message, oldest first."""
    messages = [json.loads(raw) for raw in reversed(redis.lrange(queue, 0, -1))]
    return [(m["headers"]["id"], json.loads(base64.b64decode(m["body"]))[0]) for m in messages]
