"""Model folders for tests: tiny random ones of any family, and a SmolLM2 that thinks."""

import functools
import importlib
import json
from pathlib import Path

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER_SIZE = 49152
THINK, END_THINK = 15, 16

# `opens=false` leaves it to the model to open its thinking, as Qwen3's template does.
THINKING_TEMPLATE = (
    "{% if add_generation_prompt %}"
    "{% if not enable_thinking %}{{ '<think>\n\n</think>\n\n' }}"
    "{% elif opens is not defined or opens %}{{ '<think>\n' }}{% endif %}"
    "{% endif %}"
)

COMMON = {
    "vocab_size": TOKENIZER_SIZE + 64,  # Padded, as most real heads are.
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "max_position_embeddings": 100_000,
    "tie_word_embeddings": False,
    "eos_token_id": 2,
}

FAMILIES = {
    "llama": {},
    "gemma3_text": {"sliding_window": 24, "sliding_window_pattern": 2, "query_pre_attn_scalar": 16},
    "mamba": {
        "state_size": 8,
        "conv_kernel": 4,
        "use_bias": False,
        "use_conv_bias": True,
        "time_step_rank": 4,
    },
}


@functools.cache
def smol_folder():
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMOL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def tiny(folder, family="llama", thinks=False, template=None, **overrides):
    import mlx.core as mx
    from mlx.utils import tree_flatten

    config = {"model_type": family, **COMMON, **FAMILIES[family], **overrides}
    module = importlib.import_module(f"mlx_lm.models.{family}")
    mx.random.seed(0)
    network = module.Model(module.ModelArgs.from_dict(config))
    # At the default scale every token follows from the last one alone, and a wrong mask would
    # change nothing.
    weights = {
        name: weight * 3 if name.endswith("proj.weight") else weight
        for name, weight in tree_flatten(network.parameters())
    }
    folder.mkdir(parents=True)
    mx.save_safetensors(str(folder / "model.safetensors"), weights)
    (folder / "config.json").write_text(json.dumps(config))
    _write_tokenizer(folder, thinks, template)
    return str(folder)


def thinking_smol(folder):
    folder.mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):
        (folder / name).symlink_to(smol_folder() / name)
    _write_tokenizer(folder, thinks=True)
    return str(folder)


def _write_tokenizer(folder, thinks, template=None):
    def read(name):
        text = (smol_folder() / name).read_text(encoding="utf-8")
        if thinks:
            text = text.replace("<jupyter_script>", "<think>").replace("<empty_output>", "</think>")
        return text

    (folder / "tokenizer.json").write_text(read("tokenizer.json"), encoding="utf-8")
    config = json.loads(read("tokenizer_config.json"))
    if template is not None:
        config["chat_template"] = template or None
    elif thinks:
        config["chat_template"] += THINKING_TEMPLATE
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
