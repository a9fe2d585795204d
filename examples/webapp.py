"""A page that submits a job, streams its answer and cancels it.

uvicorn examples.webapp:app --port 8080    # with a worker on MLXQ_REDIS_URL
"""

import json
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException
from fastapi.responses import HTMLResponse
from sse_starlette import EventSourceResponse

from mlxq import AsyncClient, JobError

app = FastAPI()
_client = AsyncClient()

PAGE = """<!doctype html>
<title>Ask</title>
<input id="question" size="60" aria-label="Question"> <button id="ask">Ask</button>
<button id="cancel">Cancel</button> <span id="ending"></span>
<p id="answer" style="white-space: pre-wrap"></p>
<script>
let id, events;
ask.onclick = async () => {
  events?.close();
  answer.textContent = ending.textContent = "";
  const reply = await fetch("/answers", {
    method: "POST",
    headers: {"Content-Type": "application/json"},
    body: JSON.stringify({question: question.value}),
  });
  const body = await reply.json();
  if (!reply.ok) return ending.textContent = body.detail;
  events = new EventSource(`/answers/${id = body.id}`);
  events.addEventListener("text", event => answer.append(JSON.parse(event.data)));
  events.addEventListener("reset", () => answer.textContent = "");
  events.addEventListener("end", event => {
    events.close();
    ending.textContent = JSON.parse(event.data);
  });
};
cancel.onclick = () => id && fetch(`/answers/${id}`, {method: "DELETE"});
</script>"""


def get_client() -> AsyncClient:
    """A test overrides this with `mlxq.testing.FakeAsyncClient`."""
    return _client


Mlxq = Annotated[AsyncClient, Depends(get_client)]


@app.get("/")
def page() -> HTMLResponse:
    return HTMLResponse(PAGE)


@app.post("/answers")
async def submit(question: Annotated[str, Body(embed=True)], client: Mlxq) -> dict[str, str]:
    try:
        return {"id": (await client.submit(question, stream=True)).id}
    except JobError as error:
        raise HTTPException(400, error.message) from None


@app.get("/answers/{job_id}")
async def follow(
    job_id: str, client: Mlxq, last_event_id: Annotated[str | None, Header()] = None
) -> EventSourceResponse:
    async def events() -> AsyncIterator[dict[str, str]]:
        # A browser that reconnects sends the id of the last event that it got.
        async for event in client.job(job_id).stream(after=last_event_id):
            data = event.result.finish_reason if event.result else event.text
            yield {"event": event.type, "id": event.id, "data": json.dumps(data)}

    return EventSourceResponse(events())


@app.delete("/answers/{job_id}")
async def cancel(job_id: str, client: Mlxq) -> None:
    await client.revoke(job_id)
