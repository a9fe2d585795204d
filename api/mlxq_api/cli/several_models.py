"""Gives each of a worker's models its own settings."""

from mlxq.errors import SetupError
from mlxq.names import worker_name
from mlxq.settings import Settings


def settings_of_each(settings: Settings) -> list[Settings]:
    """Raises `SetupError` if a flag is for one model alone, or if two models would share a name."""
    models = settings.models or ([settings.model] if settings.model else [])
    if not models:
        if paired := [alias for alias in settings.aliases if "=" in alias]:
            raise SetupError(f"--alias {paired[0]}: name that model with --model too")
        return [settings]
    if models[1:] and (flags := [flag for flag in ("name", "adapter") if getattr(settings, flag)]):
        raise SetupError(f"--{flags[0]} is for one model, so give that model a worker of its own")
    names = [settings.name or worker_name(model) for model in models]
    aliases_of = _aliases(settings, names)
    every_name = [
        name for own, aliases in zip(names, aliases_of, strict=True) for name in {own, *aliases}
    ]
    if twice := [name for name in every_name if every_name.count(name) > 1]:
        raise SetupError(f"two models would have the name {twice[0]}; each needs its own")
    return [
        settings.model_copy(update={"model": model, "alias": ",".join(aliases)})
        for model, aliases in zip(models, aliases_of, strict=True)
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
