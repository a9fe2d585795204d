"""The markers that open and close a model's thinking."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Self

_CHANNEL_TOKENS = {"<|start|>", "<|channel|>", "<|message|>", "<|end|>"}


class Phase(Enum):
    UNDECIDED = auto()  # The model may open thinking, or start its answer.
    THINKING = auto()
    CLOSED = auto()  # The closing marker has come, and the answer has not begun.
    ANSWER = auto()


@dataclass(frozen=True)
class Markers:
    start_text: str
    end_text: str
    start: tuple[int, ...]
    end: tuple[int, ...]
    follows: str | None = None
    """If a prompt ends in this text, the opening marker must come next."""

    @classmethod
    def of(cls, tokenizer: Any) -> Self | None:
        if tokenizer.get_vocab().keys() >= _CHANNEL_TOKENS:
            # gpt-oss thinks in one message, and answers in a second on another channel.
            texts = (
                "<|channel|>analysis<|message|>",
                "<|end|><|start|>assistant<|channel|>final<|message|>",
            )
            start, end = (tuple(tokenizer.encode(t, add_special_tokens=False)) for t in texts)
            return cls(*texts, start, end, follows="<|start|>assistant")
        if not tokenizer.has_thinking:
            return None
        start, end = tuple(tokenizer.think_start_tokens), tuple(tokenizer.think_end_tokens)
        return cls(tokenizer.think_start, tokenizer.think_end, start, end)

    @property
    def tokens(self) -> set[int]:
        return {*self.start, *self.end}

    def opened(self, prompt: str) -> str:
        return (
            prompt + self.start_text if self.follows and prompt.endswith(self.follows) else prompt
        )

    def phase_after(self, generation_prompt: str) -> Phase:
        if generation_prompt.rfind(self.start_text) > generation_prompt.rfind(self.end_text):
            return Phase.THINKING
        if generation_prompt.rstrip().endswith(self.end_text):
            return Phase.ANSWER
        return Phase.UNDECIDED
