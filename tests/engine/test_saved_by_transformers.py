"""Random models that transformers has saved, as after fine-tuning, are held against it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from mlxq import EmbedJob, SetupError
from mlxq_worker.engine.embedding.model import EmbeddingModel
from mlxq_worker.engine.embedding.network import FAMILIES
from mlxq_worker.engine.model.device import this_device
from mlxq_worker.engine.opening import open_engine
from mlxq_worker.engine.options import Options
from tests import models, vision_models
from tests.engine.stepper import Stepper, generated, prompt_of, words

TEXTS = [words(count, count) for count in (3, 40, 38, 120, 100, 1)]
SIZES = {"vocab_size": 640, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3}
SIZES |= {"num_attention_heads": 4, "max_position_embeddings": 512, "initializer_range": 0.1}
SIZES |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
HEADS = {"num_key_value_heads": 2, "head_dim": 16}

ROPE = {"rope_type": "default", "rope_theta": 50.0}  # No family has this as its default.
LINEAR = {"rope_type": "linear", "factor": 4.0, "rope_theta": 900.0}
SCALED = {"factor": 8.0, "original_max_position_embeddings": 64, "rope_theta": 50.0}
LLAMA3 = {**SCALED, "rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
GEMMA = {**HEADS, "sliding_window": 32, "sliding_window_pattern": 3, "query_pre_attn_scalar": 16}
GEMMA["rope_parameters"] = {"full_attention": LINEAR, "sliding_attention": ROPE}

GENERATING = {
    "llama": {**HEADS, "rope_parameters": LLAMA3},
    "qwen2": {**HEADS, "rope_parameters": {**SCALED, "rope_type": "yarn"}},
    "phi3": {"rope_parameters": {**ROPE, "partial_rotary_factor": 0.5}},
    "gemma3_text": GEMMA,
}
EMBEDDING = {
    "modernbert": {
        **{"local_attention": 16, "cls_token_id": 1, "sep_token_id": 2},
        "rope_parameters": {"full_attention": ROPE, "sliding_attention": ROPE | {"rope_theta": 9}},
    },
    "qwen3": {**HEADS, "rope_parameters": ROPE},
    "gemma3_text": {**GEMMA, "use_bidirectional_attention": True},
}


def saved(folder, kind, family, settings):
    torch.manual_seed(0)
    network = kind.from_config(AutoConfig.for_model(family, **SIZES, **settings)).eval()
    network.save_pretrained(folder)
    return network.requires_grad_(False)


def with_dense_stages(folder):
    """Return the product of the two stages' weights."""
    weights = {"2_Dense": torch.randn(256, 64), "3_Dense": torch.randn(64, 256)}
    for path, weight in weights.items():
        (folder / path).mkdir()
        save_file({"linear.weight": weight}, folder / path / "model.safetensors")
    vision_models.with_stages(folder, "mean", [*weights, "4_Normalize"])
    return weights["3_Dense"] @ weights["2_Dense"]


@pytest.mark.parametrize("family", GENERATING)
def test_a_language_model_gives_the_logprobs_of_transformers(tmp_path, family):
    network = saved(tmp_path, AutoModelForCausalLM, family, GENERATING[family])
    models.write_sentencepiece(tmp_path, (), models.CHAT)
    batch = Stepper(str(tmp_path))
    sequence = batch.add(prompt=words(80), max_tokens=8, logprobs=0)
    (result,), prompt, answer = batch.finish(sequence), prompt_of(sequence), generated(sequence)
    logits = network(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
    theirs = logits[:, : len(AutoTokenizer.from_pretrained(tmp_path))].log_softmax(-1)
    assert theirs.argmax(-1).tolist() == answer != []
    ours = [entry.logprob for entry in result.logprobs]
    assert ours == pytest.approx(theirs.amax(-1).tolist(), abs=2e-3)


def save_embedder(tmp_path, family, kind=torch.float32):
    """Return transformers' vectors in float32, whatever type the weights are saved in."""
    network, dense = saved(tmp_path, AutoModel, family, EMBEDDING.get(family, {})), torch.eye(64)
    if family == "gemma3_text":
        dense = with_dense_stages(tmp_path)
    else:
        vision_models.with_stages(tmp_path, "mean", ["2_Normalize"])
    tokenizer, vectors = AutoTokenizer.from_pretrained(tmp_path), []
    for text in TEXTS:
        hidden = network(tokenizer(text, return_tensors="pt")["input_ids"]).last_hidden_state
        vectors.append(torch.nn.functional.normalize(dense @ hidden[0].mean(0), dim=0))
    network.to(kind).save_pretrained(tmp_path)
    return np.array(vectors)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_embedding_model_gives_the_vectors_of_transformers(tmp_path, family, cpu_tuning):
    theirs = save_embedder(tmp_path, family)
    with open_engine(Options(str(tmp_path), cpu_tuning=cpu_tuning)) as engine:
        result = engine.submit("job", EmbedJob(input=TEXTS)).result(60)
    assert np.array(result.embeddings) == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("family", sorted(set(FAMILIES.values())))
def test_in_its_own_type_as_on_a_gpu_it_gives_them_up_to_rounding(tmp_path, family, kind):
    theirs = save_embedder(tmp_path, family, kind)
    model = EmbeddingModel(str(tmp_path), replace(this_device(), needs_float32=False))
    model.load(Options(str(tmp_path)))
    ours = model.embed(model.tokenize(EmbedJob(input=TEXTS))[0])
    assert (ours * theirs).sum(axis=1).min() > 0.999


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        ("mpnet", {}, "its model_type is 'mpnet', and mlxq makes embeddings with bert"),
        ("bert", {}, "does not run the Dense stage"),
        ("qwen3", {**HEADS, "is_causal": False}, "changes which way attention looks"),
        ("bert", {"is_decoder": True}, "changes which way attention looks"),
        ("gemma3_text", GEMMA, "only with attention both ways"),
    ],
)
def test_an_embedding_model_that_would_run_wrongly_is_refused(tmp_path, family, settings, cause):
    saved(tmp_path, AutoModel, family, settings)
    with_dense_stages(tmp_path)
    with pytest.raises(SetupError, match=cause):
        open_engine(Options(str(tmp_path)))


def test_a_model_that_was_saved_with_fewer_dimensions_gives_the_start_of_each_vector(tmp_path):
    theirs = save_embedder(tmp_path, "bert")
    (tmp_path / "config_sentence_transformers.json").write_text('{"truncate_dim": 24}')
    with open_engine(Options(str(tmp_path))) as engine:
        result = engine.submit("job", EmbedJob(input=TEXTS)).result(60)
    assert np.array(result.embeddings) == pytest.approx(theirs[:, :24], abs=1e-4)


def test_a_model_that_embeds_through_a_chat_template_is_refused(tmp_path):
    save_embedder(tmp_path, "qwen3")
    saved_with = '{"modality_config": {"text": {}, "message": {}}}'
    (tmp_path / "sentence_bert_config.json").write_text(saved_with)
    with pytest.raises(SetupError, match="into a chat template"):
        open_engine(Options(str(tmp_path)))
