"""Finds a model's folder, downloading it if need be, and says why a model cannot be loaded."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
)
from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]
from mlx_lm.utils import DEFAULT_ALLOW_PATTERNS

from mlxq.errors import SetupError


def folder_of(source: str) -> Path:
    if not (folder := Path(source).expanduser()).exists():
        with explaining(source):
            return _downloaded(source)
    if not (folder / "config.json").exists():
        raise SetupError(f"cannot load the model {source}: it is not a folder with a config.json")
    return folder


def makes_embeddings(source: str) -> bool:
    """sentence-transformers lists an embedding model's stages in this file."""
    return (folder_of(source) / "modules.json").exists()


@functools.cache
def _downloaded(source: str) -> Path:
    if not sys.stderr.isatty():
        disable_progress_bars()
    patterns = [*DEFAULT_ALLOW_PATTERNS, "*_Dense/model.safetensors"]
    return Path(snapshot_download(source, allow_patterns=patterns))


@contextlib.contextmanager
def explaining(source: str, adapter: str | None = None) -> Iterator[None]:
    """Turn any error within the block into a `SetupError` that names the model and the cause."""
    try:
        yield
        return
    except HFValidationError:
        cause = "there is no such folder, and it is not a Hugging Face id"
    except GatedRepoError:
        cause = (
            f"it is gated. Accept its licence at https://huggingface.co/{source}, and set HF_TOKEN "
            "to a token of the same account"
        )
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        answer = str(error).strip().splitlines()[0]
        cause = f"there is no such folder, and Hugging Face did not supply it ({answer})"
        if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403):
            cause += ". Check its id. If it is private, or gated by a licence that you have "
            cause += "accepted, set HF_TOKEN to a token that can read it"
    except Exception as error:
        cause = " ".join(str(error).split())[:400] or type(error).__name__
    with_adapter = f" with the adapter {adapter}" if adapter else ""
    raise SetupError(f"cannot load the model {source}{with_adapter}: {cause}")
