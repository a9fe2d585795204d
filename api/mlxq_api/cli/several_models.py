"""Gives each model of `mlxq up` its worker's settings, and its share of one memory budget."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from pydantic import ByteSize

from mlxq.errors import SetupError
from mlxq.names import worker_name
from mlxq.settings import Settings


def workers_for(models: list[str], settings: Settings) -> list[Settings]:
    """The jobs that name no model go to the first that generates, or to the first that embeds."""
    names = [settings.name or worker_name(model) for model in models]
    if len(models) < 2:
        aliases = _aliases(settings, names)[0] if models else settings.aliases
        return [settings.model_copy(update={"alias": ",".join(aliases)})]
    if flags := [flag for flag in ("name", "adapter") if getattr(settings, flag)]:
        raise SetupError(f"--{flags[0]} is for one model; start the others with `mlxq worker`")
    aliases_of = _aliases(settings, names)
    every_name = [*names, *(alias for aliases in aliases_of for alias in aliases)]
    if twice := [name for name in every_name if every_name.count(name) > 1]:
        raise SetupError(f"two models would have the name {twice[0]}; each needs its own")
    # This process lives as long as the workers, so it does not import the libraries for models.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        shares, embeds = pool.submit(_shares, models, settings).result()
    return [
        settings.model_copy(
            update={
                "model": model,
                "memory": ByteSize(shares[place]),
                "alias": ",".join(aliases_of[place]),
                "named_only": settings.named_only or embeds[place] in embeds[:place],
            }
        )
        for place, model in enumerate(models)
    ]


def _aliases(settings: Settings, names: list[str]) -> list[list[str]]:
    """Return each model's aliases. One that does not say whose it is belongs to the first."""
    found: list[list[str]] = [[] for _ in names]
    for given in settings.aliases:
        alias, _, model = given.partition("=")
        if model and worker_name(model) not in names:
            raise SetupError(f"--alias {given}: the models are {', '.join(names)}")
        found[names.index(worker_name(model)) if model else 0].append(alias)
    return found


def _shares(models: list[str], settings: Settings) -> tuple[list[int], list[bool]]:
    """Return each model's bytes, and whether it embeds.

    A model gets what its weights take, and an equal part of what all the weights leave.
    """
    from mlxq_api.runners import engine_options

    options = engine_options(settings)
    from mlxq_worker.engine.embedding.model import EmbeddingModel
    from mlxq_worker.engine.model.folders import makes_embeddings
    from mlxq_worker.engine.model.loading import device_for, weigh

    device, embeds = device_for(options), list(map(makes_embeddings, models))
    budget = options.memory or device.memory
    weights = [
        EmbeddingModel(model, device).nbytes if does else weigh(model, device)
        for model, does in zip(models, embeds, strict=True)
    ]
    if sum(weights) >= budget:
        raise SetupError(
            f"the models need {sum(weights) / 1e9:.2f} GB for their weights alone, and the budget "
            f"is {budget / 1e9:.2f} GB; choose fewer or smaller models, or raise --memory"
        )
    return [own + (budget - sum(weights)) // len(models) for own in weights], embeds
