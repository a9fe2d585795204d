"""Three random models with different weights, and a budget that holds two of them."""

from pathlib import Path

from mlxq_worker.engine.model.fingerprint import fingerprint_of
from tests import models

NAMES = ("a", "b", "c")
_SIZES = {"hidden_size": 256, "intermediate_size": 2048}
"""The weights have to be large beside a job's cache, since the budget is a multiple of them."""


class ThreeModels:
    def __init__(self, folder):
        self.folders = {
            name: models.smallest(folder / name, **_SIZES, rms_norm_eps=1e-5 * (1 + place))
            for place, name in enumerate(NAMES)
        }
        self.fingerprints = {
            name: fingerprint_of(each, None) for name, each in self.folders.items()
        }
        assert len(set(self.fingerprints.values())) == len(NAMES)
        self.weights = (Path(self.folders["a"]) / "model.safetensors").stat().st_size

    def budget(self, for_models=2):
        return int(self.weights * 1.5 * for_models)

    def flags(self, for_models=2):
        given = [flag for each in self.folders.values() for flag in ("--model", each)]
        return [*given, "--memory", str(self.budget(for_models))]


def states_of(store):
    return {each.name: each.state for each in store.workers.live() if each.name in NAMES}


def pid_of(store, name):
    """The process that has a model loaded, if there is one."""
    return next(
        (each.statistics.get("pid") for each in store.workers.live() if each.name == name), None
    )
