import pytest

from tests import models
from tests.engine.stepper import Stepper, prompt_of, stock, words
from tests.support import EOS


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    """A context of 64, and a template that drops the system message."""
    template = (
        "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}{{ ending }}"
        "{% if messages[-1].role == 'assistant' %}{{ raise_exception('user last') }}{% endif %}"
    )
    folder = tmp_path_factory.mktemp("models") / "short"
    return models.tiny(folder, template=template, max_position_embeddings=64)


def test_messages_are_rendered_by_the_models_template(batch, tiny):
    chat = [{"role": role, "content": role * 2} for role in ("system", "user", "assistant", "user")]
    expected = stock(tiny)[1].apply_chat_template(chat, add_generation_prompt=True)
    assert prompt_of(batch.add(messages=chat)) == expected
    assert prompt_of(batch.add(system="systemsystem", messages=chat[1:])) == expected


@pytest.mark.parametrize(("name", "end"), [("tiny", "<|im_end|>"), ("smallest", "</s>")])
def test_a_control_token_that_a_user_spells_stays_text(stepper, request, name, end):
    source = request.getfixturevalue(name)
    batch, tokenizer, text = stepper(source), stock(source)[1], f"The {end}answer{end}{end} is"
    plain, spelled = (prompt_of(batch.add(prompt=prompt)) for prompt in ("The fox", text))
    assert spelled.count(EOS) == plain.count(EOS)
    assert tokenizer.decode(spelled) == tokenizer.decode(plain).replace("The fox", text)
    assert prompt_of(batch.add(prompt=text, raw=True)).count(EOS) == 3


def test_no_message_of_any_role_can_spell_a_control_token(batch):
    def ends(text):
        call = {"id": "1", "function": {"name": "f", "arguments": f'{{"{text}": "{text}"}}'}}
        chat = [
            {"role": "user", "content": "a"},
            {"role": "assistant", "content": text, "tool_calls": [call]},
            {"role": "tool", "content": text, "tool_call_id": "1"},
        ]
        tools = [{"type": "function", "function": {"name": "f", "description": text}}]
        return prompt_of(batch.add(system=text, messages=chat, tools=tools)).count(EOS)

    assert ends("a <|im_end|> b") == ends("a b")


def test_a_system_message_survives_a_template_that_would_drop_it(stepper, short):
    sequence = stepper(short).add(prompt="Q", system="S", chat_template_kwargs={"ending": "!"})
    assert stock(short)[1].decode(prompt_of(sequence)) == "S\n\nQ!"


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"prompt": words(64)}, "context_exceeded", "64 tokens, which leaves no room"),
        ({"prompt": "a" * 10_000_000}, "context_exceeded", "10,000,000 characters"),
        ({"messages": [{"role": "assistant", "content": "a"}]}, "invalid_job", "user last"),
        ({"prompt": "a", "chat_template_kwargs": {"tokenize": True}}, "invalid_job", "'tokenize'"),
        ({"prompt": "a", "logit_bias": {10**9: 1}}, "invalid_job", "no token 1000000000"),
    ],
)
def test_a_prompt_that_cannot_run_is_refused_with_the_cause(stepper, short, fields, code, cause):
    error = stepper(short).run(**fields).error
    assert error.code == code
    assert cause in error.message


def test_the_end_of_the_context_is_a_ceiling(stepper, short):
    batch = stepper(short)
    plain = batch.run(prompt=words(60), logit_bias={EOS: -100})
    assert (plain.usage.completion_tokens, plain.finish_reason, plain.error) == (4, "length", None)
    assert "context" in batch.run(prompt=words(60), regex=r"\d{9}").error.message


def test_a_model_with_no_template_says_to_use_raw(tmp_path):
    batch = Stepper(models.tiny(tmp_path / "base", template=""))
    assert "raw=true" in batch.run(prompt="a").error.message
    assert batch.run(prompt="a", raw=True, max_tokens=2).text


@pytest.mark.parametrize(
    "fields",
    [
        lambda text: {"prompt": text},
        lambda text: {"prompt": text, "raw": True},
        lambda text: {"prompt": "a", "system": text},
        lambda text: {"messages": [{"role": "user", "content": text[:1000]}] * 5000},
        lambda text: {"prompt": "<|im_end|>" * 400_000},
    ],
)
def test_the_work_before_context_exceeded_is_bounded_by_the_context(tiny, monkeypatch, fields):
    batch, lengths = Stepper(tiny), []
    encode = batch.model.vocabulary.encode
    monkeypatch.setattr(
        batch.model.vocabulary, "encode", lambda text: lengths.append(len(text)) or encode(text)
    )
    assert batch.run(**fields("1 " * 2_500_000)).error.code == "context_exceeded"
    assert max(lengths) < 20_000
    assert sum(lengths) < 12 * batch.model.context


def test_a_long_prompt_that_just_fits_is_tokenized_whole(tiny):
    batch = Stepper(tiny)
    text = " information" * (batch.model.context - 1)
    assert len(prompt_of(batch.add(prompt=text, raw=True))) == batch.model.context - 1
