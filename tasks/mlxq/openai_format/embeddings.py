"""The body and the reply of `/v1/embeddings`."""

import base64
import struct
from typing import Any, Literal

from mlxq.job import EmbedJob
from mlxq.openai_format.parameters import Body, Json, refusal
from mlxq.result import Result


class EmbeddingsBody(Body):
    job_type = EmbedJob
    passed_on = {"dimensions", "truncate", "prompt_name", "tenant"}

    input: Any
    encoding_format: Literal["float", "base64"] = "float"

    def prompts(self) -> list[Json]:
        match self.input:
            case [int() | [int(), *_], *_]:
                raise refusal(
                    "input",
                    "it must be text, since token ids are another model's. In LangChain, set "
                    "check_embedding_ctx_length=False",
                )
        return [{"input": self.input}]

    def reply(self, result: Result, model: str) -> Json:
        spelled = _in_base64 if self.encoding_format == "base64" else list
        data = [
            {"object": "embedding", "index": index, "embedding": spelled(vector)}
            for index, vector in enumerate(result.embeddings or ())
        ]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), result.usage.prompt_tokens)
        own = {"truncated": result.truncated} if result.truncated else {}
        return {"object": "list", "data": data, "model": model, "usage": usage, **own}


def _in_base64(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
