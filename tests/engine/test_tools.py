"""Tool calls in each kind of format, on a tiny model with a template of that kind."""

import json

import jsonschema
import pytest

from mlxq_worker.engine.output.generation import NextToken
from tests import models
from tests.engine.stepper import Stepper, prompt_of, stock
from tests.support import EOS, PERSON

TEMPLATE = (
    "{% if tools %}TOOLS {{ tools | tojson }}{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}{% set f = c.function %}CALL{% endfor %}"
    "<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
AS_JSON = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
KINDS = {
    "plain": (None, '{"name": "save", "arguments": {"name": "'),
    "marked": (f"<call>\n{AS_JSON}\n</call>", '<call>\n{"name": "save", "arguments": {"name'),
    "control token": (f"<reponame>{AS_JSON}", '<reponame>{"name": "save", '),
    "tagged": (
        "<call={{ f.name }}>{% for k, v in f.arguments.items() %}"
        "\n<arg={{ k }}> {{ v }} </arg>{% endfor %}</call>",
        "<call=save><arg=name> ",
    ),
}
TOOLS = [
    {"type": "function", "function": {"name": "save", "parameters": PERSON}},
    {"type": "function", "function": {"name": "save_all", "description": "Saves the lot."}},
]
SAVE = {"type": "function", "function": {"name": "save"}}


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def model(kind, tmp_path_factory):
    call = KINDS[kind][0]
    template = call and TEMPLATE.replace("CALL", call)
    return models.tiny(tmp_path_factory.mktemp("tools") / "model", template=template)


@pytest.fixture
def batch(model):
    one = Stepper(model)
    yield one
    one.close()


def test_a_named_tool_is_called_in_the_models_own_format_with_valid_arguments(batch, kind):
    sequence = batch.add(prompt="a", tools=TOOLS, tool_choice=SAVE, max_tokens=200)
    if kind == "tagged":
        script(batch, sequence, 'A "b" </arg><arg=age> 31 </arg><arg=pet> null </arg></call>')
    (result,) = batch.finish(sequence)
    assert sequence.generation.text.value.startswith(KINDS[kind][1])
    (call,) = result.tool_calls
    assert (result.finish_reason, result.text, call["function"]["name"]) == (
        "tool_calls",
        "",
        "save",
    )
    jsonschema.validate(json.loads(call["function"]["arguments"]), PERSON)


def script(batch, sequence, text):
    """Have the model write this next, a byte at a time, passing over what is forced."""
    generation, pieces = sequence.generation, batch.model.vocabulary.pieces
    whole = (
        generation.text.value.rstrip() + " " * ("<arg" in generation.text.value) + text
    ).encode()
    while not generation.finish and len(generation.text.raw) < len(whole):
        assert whole.startswith(generation.text.raw)
        generation.push(NextToken(pieces.index(whole[len(generation.text.raw) :][:1])))
    if not generation.finish:
        generation.push(NextToken(EOS))


def test_under_auto_the_model_may_talk_or_call(batch, kind):
    talk = batch.run(prompt="a", tools=TOOLS, max_tokens=5)
    assert (talk.finish_reason, talk.error, talk.tool_calls) == ("length", None, [])

    form, sequence = batch.model.vocabulary.tool_format, batch.add(prompt="a", tools=TOOLS)
    call = "save_all" + form.middle + ("" if form.tags else "{}")
    said = "" if form.is_bare else "One <moment>."
    script(batch, sequence, f"{said} {form.opening}{call}{form.between}{call}{form.closing}")
    assert sequence.generation.settled_text() == said
    (result,) = batch.finish(sequence)
    assert result.text == said
    assert [c["function"] for c in result.tool_calls] == [
        {"name": "save_all", "arguments": "{}"}
    ] * 2


def test_optional_arguments_come_in_any_order(batch, kind):
    span = {"type": "object", "properties": {k: {"type": "integer"} for k in ("end", "start")}}
    tools = [{"type": "function", "function": {"name": "cut", "parameters": span}}]
    sequence = batch.add(prompt="a", tools=tools)
    call = batch.model.vocabulary.tool_format.spell([("cut", {"start": 10, "end": 20})])
    tagged = "<call=cut><arg=start> 10 </arg><arg=end> 20 </arg></call>"
    script(batch, sequence, tagged if kind == "tagged" else call)
    (made,) = batch.finish(sequence)[0].tool_calls
    assert json.loads(made["function"]["arguments"]) == {"start": 10, "end": 20}


def test_once_a_call_has_begun_only_a_known_tool_can_follow(batch):
    form, sequence = batch.model.vocabulary.tool_format, batch.add(prompt="a", tools=TOOLS)
    assert not sequence.generation.constraint.matcher.fork().accept_string(f"{form.opening}other")


def test_the_model_reads_the_tools_and_their_results_unless_the_choice_is_none(batch, model, kind):
    call = {"id": "1", "function": {"name": "save", "arguments": '{"name": "Ann"}'}}
    messages = [
        {"role": "user", "content": "a"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "It is saved."},
    ]

    def prompt(**fields):
        return stock(model)[1].decode(
            prompt_of(batch.add(messages=messages, tools=TOOLS, **fields))
        )

    for text in ("Saves the lot.", KINDS[kind][1], "It is saved."):
        assert text in prompt()
    assert "Saves the lot." not in prompt(tool_choice="none")


def test_a_schema_binds_an_answer_that_calls_nothing_and_a_bad_tool_is_refused_by_name(batch):
    sequence = batch.add(prompt="a", tools=TOOLS, json_schema={"type": "array"})
    script(batch, sequence, "[1]")
    assert batch.finish(sequence)[0].parsed == [1]
    bad = {"type": "function", "function": {"name": "bad", "parameters": {"required": 1}}}
    assert (
        "the parameters of bad: it is not valid" in batch.run(prompt="a", tools=[bad]).error.message
    )


def test_a_call_that_is_cut_short_is_no_text(batch):
    result = batch.run(prompt="a", tools=TOOLS, tool_choice=SAVE, max_tokens=8)
    assert (result.error.code, result.text, result.tool_calls) == ("cut_short", "", [])
