"""One batch through the official client, while the API, the worker and Redis are each killed."""

import contextlib
import json
import string
import time
from collections import Counter

import openai

from tests.chaos.work import FIRST_BYTE_TOKEN
from tests.rig.apis import ApiProcess
from tests.rig.servers import RedisServer
from tests.rig.workers import WorkerProcess
from tests.support import wait_for

MOST_BYTES_IN_REDIS = 8 << 20
"""Redis may grow by this much, however long the batch is."""


def answer_to(number):
    return string.ascii_letters[number % 52] * (1 + number % 7)


def request(number):
    answer = answer_to(number)
    body = {
        "model": "gpt-4o-mini",
        "messages": [{"role": "user", "content": f"Request {number}"}],
        "logit_bias": {FIRST_BYTE_TOKEN + ord(answer[0]): 100},
        "max_tokens": len(answer),
    }
    return {"custom_id": str(number), "method": "POST", "url": "/v1/chat/completions", "body": body}


def run_batch(folder, model, requests, lease):
    """Return the problems, and the lines of a report."""
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(RedisServer(folder))
        flags = ["--model", model, "--redis", server.url, "--lease", str(lease)]
        flags += ["--alias", "gpt-4o-mini"]

        def start_worker(name):
            return stack.enter_context(WorkerProcess(folder / f"{name}.log", flags))

        def start_api(name):
            return stack.enter_context(ApiProcess(folder / f"{name}.log", server.url))

        def wait_until(share):
            def has_come():
                time.sleep(0.1)
                memory.append(server.client.info("memory")["used_memory"])
                found = api.client.batches.retrieve(batch.id)
                has_ended = found.status not in ("validating", "in_progress", "finalizing")
                return (
                    found
                    if has_ended or found.request_counts.completed > share * requests
                    else None
                )

            return wait_for(has_come, 120 + requests)

        worker, api, began = start_worker("worker-1"), start_api("api-1"), time.monotonic()
        memory = [server.client.info("memory")["used_memory"]]
        lines = "".join(json.dumps(request(number)) + "\n" for number in range(requests))
        file = api.client.files.create(file=("requests.jsonl", lines.encode()), purpose="batch")
        batch = api.client.batches.create(
            input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
        )
        wait_until(0.1)
        first, api = api, start_api("api-2")
        first.kill()  # The API beside it takes over.
        wait_until(0.3)
        worker.kill()
        start_worker("worker-2")
        wait_until(0.45)
        api.kill()  # For a while there is no API at all.
        api = start_api("api-3")
        struck_at = wait_until(0.6).request_counts.completed
        server.kill()
        server.start()
        batch = wait_until(1)
        seconds = time.monotonic() - began
        try:
            output = api.client.files.content(batch.output_file_id or "none").text
        except openai.NotFoundError:
            output = ""
    answers = [json.loads(line) for line in output.splitlines()]
    seen = Counter(line["custom_id"] for line in answers)
    wrong = [
        line["custom_id"]
        for line in answers
        if line["response"]["body"]["choices"][0]["message"]["content"]
        != answer_to(int(line["custom_id"]))
    ]
    grown = max(memory) - memory[0]
    problems = [
        *(f"{n} came back {seen[str(n)]} times" for n in range(requests) if seen[str(n)] != 1),
        *(f"{custom_id} has another's answer" for custom_id in wrong),
        *[f"the batch ended as {batch.status}"] * (batch.status != "completed"),
        *["the batch was over before the last kill"] * (struck_at == requests),
        *[f"Redis grew by {grown:,} bytes"] * (grown > MOST_BYTES_IN_REDIS),
    ]
    fifths = (memory[len(memory) * n // 5 : len(memory) * (n + 1) // 5] for n in range(5))
    return problems, [
        f"{requests:,} requests in {seconds:.0f} s, with two APIs, a worker and Redis killed",
        f"the batch is {batch.status}: {batch.request_counts}",
        f"Redis's memory before it, in MB: {memory[0] / 1e6:.1f}",
        "the most in each fifth of it: " + ", ".join(f"{max(part) / 1e6:.1f}" for part in fifths),
        f"problems: {len(problems)}",
        *(f"  {problem}" for problem in problems[:20]),
    ]
