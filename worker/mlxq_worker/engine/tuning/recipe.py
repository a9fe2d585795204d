"""The best plain use of mlx-lm, which mlxq is measured against.

It is `BatchGenerator`, xgrammar as a logits processor, and a prefix cache made by hand. On a CPU it
has OpenBLAS and float32, without which it would be many times slower.
"""

import copy
import json
from typing import Any

import mlx.core as mx
import numpy as np
import xgrammar
from mlx_lm import load
from mlx_lm.generate import BatchGenerator
from mlx_lm.models.cache import make_prompt_cache
from mlx_lm.utils import dequantize_model

from mlxq_worker.engine.model.device import this_device


class GrammarProcessor:
    def __init__(self, grammar: xgrammar.CompiledGrammar) -> None:
        self._matcher = xgrammar.GrammarMatcher(grammar)
        self._has_sampled = False

    def __call__(self, tokens: mx.array, logits: mx.array) -> mx.array:
        if self._has_sampled and not self._matcher.is_terminated():
            self._matcher.accept_token(int(tokens[-1]))
        self._has_sampled = True
        if self._matcher.is_terminated():
            return logits
        size = logits.shape[-1]
        words = np.empty((1, -(-size // 32)), dtype=np.int32)
        self._matcher.fill_next_token_bitmask(words)
        allowed = np.unpackbits(words.view(np.uint8), bitorder="little")[:size]
        return mx.where(mx.array(allowed), logits, -mx.inf)


class Recipe:
    def __init__(self, source: str, adapter: str | None = None) -> None:
        device = this_device()
        mx.set_cache_limit(device.buffer_cache)
        # On a CPU, short chunks of a prompt save attention over masked cells.
        self._chunk = 2048 if device.is_gpu else 256
        self.model, self.tokenizer = load(source, adapter_path=adapter, lazy=True)
        if not device.is_gpu:
            dequantize_model(self.model)
            self.model.set_dtype(mx.float32)
        mx.eval(self.model.parameters())
        info = xgrammar.TokenizerInfo.from_huggingface(
            self.tokenizer._tokenizer,  # noqa: SLF001
            vocab_size=self.model(mx.array([[0]])).shape[-1],
            stop_token_ids=list(self.tokenizer.eos_token_ids),
        )
        self._compiler = xgrammar.GrammarCompiler(info)

    def prompt(self, job: dict[str, Any]) -> list[int]:
        if job.get("raw") or not self.tokenizer.chat_template:
            return list(self.tokenizer.encode(job["prompt"]))
        said = {"system": job.get("system"), "user": job["prompt"]}
        tokens: list[int] = self.tokenizer.apply_chat_template(
            [{"role": role, "content": text} for role, text in said.items() if text],
            add_generation_prompt=True,
            **job.get("chat_template_kwargs", {}),
        )
        return tokens

    def processors(self, job: dict[str, Any]) -> list[GrammarProcessor]:
        if "json_schema" not in job:
            return []
        grammar = self._compiler.compile_json_schema(
            json.dumps(job["json_schema"]), any_whitespace=False, separators=(", ", ": ")
        )
        return [GrammarProcessor(grammar)]

    def run(self, jobs: list[dict[str, Any]], batch: int) -> list[list[int]]:
        prompts = [self.prompt(job) for job in jobs]
        columns = [len(set(column)) == 1 for column in zip(*prompts, strict=False)]
        shared = [*columns[:-1], False].index(False)
        prefix = make_prompt_cache(self.model)
        if shared:
            self.model(mx.array([prompts[0][:shared]]), cache=prefix)
            mx.eval([layer.state for layer in prefix])

        generator = BatchGenerator(
            self.model,
            stop_tokens=[[token] for token in self.tokenizer.eos_token_ids],
            completion_batch_size=batch,
            prefill_batch_size=min(batch, 8),
            prefill_step_size=self._chunk,
        )
        ids = generator.insert(
            [prompt[shared:] for prompt in prompts],
            max_tokens=[job["max_tokens"] for job in jobs],
            caches=[copy.deepcopy(prefix) for _ in jobs],
            logits_processors=[self.processors(job) for job in jobs],
        )
        answers: dict[int, list[int]] = {uid: [] for uid in ids}
        while responses := generator.next_generated():
            for response in responses:
                if response.finish_reason != "stop":
                    answers[response.uid].append(response.token)
        generator.close()
        return list(answers.values())
