import pytest

from mlxq_worker.engine.output.thinking import Thinking
from mlxq_worker.engine.prompt.markers import Markers, Phase

MARKERS = Markers("<t>", "</t>", start=(1, 2), end=(3, 3, 4))
BREAK = 0


def route(thinking, tokens):
    return [part for token in tokens for part in thinking.route(token, token == BREAK)]


@pytest.mark.parametrize(
    ("prompt", "phase"),
    [
        ("assistant\n<t>\n", Phase.THINKING),
        ("<t>a</t> b <t>", Phase.THINKING),
        ("assistant\n<t>\n\n</t>\n\n", Phase.ANSWER),
        ("assistant\n", Phase.UNDECIDED),
    ],
)
def test_the_generation_prompt_sets_the_phase(prompt, phase):
    assert MARKERS.phase_after(prompt) is phase


def test_markers_of_several_tokens_are_neither_thinking_nor_answer():
    thinking = Thinking(MARKERS, Phase.UNDECIDED, None)
    assert route(thinking, [1, 2, 7, 3, 3, 3, 4, BREAK, 8, BREAK]) == [8, BREAK]
    assert thinking.tokens == [7, 3]


def test_half_an_opening_marker_is_answer_after_all():
    thinking = Thinking(MARKERS, Phase.UNDECIDED, None)
    assert route(thinking, [BREAK, 1, 9, 1, 2]) == [BREAK, 1, 9, 1, 2]
    assert not thinking.happened


def test_at_the_budget_half_a_closing_marker_is_completed():
    thinking = Thinking(MARKERS, Phase.THINKING, 2)
    route(thinking, [7, 3])
    assert thinking.is_spent
    route(thinking, thinking.rest_of_marker())
    assert (thinking.tokens, thinking.phase) == ([7], Phase.CLOSED)
