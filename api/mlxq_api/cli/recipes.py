"""`mlxq push` and `mlxq recipes`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mlxq.errors import JobError, SetupError
from mlxq.names import RECIPE_NAME, worker_name
from mlxq_api.cli import options
from mlxq_api.cli.connecting import connected
from mlxq_api.cli.terminal import output, say, show_table


@options.with_flags(options.REDIS)
def push(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A recipe in YAML, or the folder of an adapter.")
    ],
    name: Annotated[
        str | None,
        Option(
            help="The name by which jobs ask for it.", show_default="the recipe's, or the folder's"
        ),
    ] = None,
    tenant: Annotated[
        str | None,
        Option(
            help="The tenant whose jobs may use the adapter.",
            show_default="the jobs with no tenant",
        ),
    ] = None,
    all_tenants: Annotated[
        bool,
        Option(
            "--all-tenants",
            help="Let every tenant use the adapter, and so perhaps see what it was trained on.",
        ),
    ] = False,
    **flags: Any,
) -> None:
    """Store a recipe in Redis, with its examples and its adapter, so that jobs can name it."""
    from mlxq.adapters import DIGEST, Adapter, read_adapter
    from mlxq.recipe.files import LEARNED, RecipeFile
    from mlxq.recipe.mistakes import Mistake
    from mlxq.recipe.model import Recipe
    from mlxq.store.operating.erasure import checked_tenant
    from mlxq.store.store import Store
    from mlxq_bulk.plans.recipes import plan_of_recipe
    from mlxq_bulk.readers.converted import DOCUMENT_COLUMNS

    file = file / LEARNED if (file / LEARNED).is_file() else file
    adapter: Adapter | None
    if file.is_dir():
        keys, adapter, name = None, read_adapter(file), name or worker_name(str(file))
    else:
        keys = (read := RecipeFile(file)).for_workers()
        adapter, name = read.adapter, name or read.recipe.name
    if not name:
        raise SetupError(f"{file} needs a name by which jobs ask for it, as in `name: invoice`")
    if not RECIPE_NAME.fullmatch(name) or DIGEST.fullmatch(name):
        raise SetupError("--name: use up to 128 letters, digits, dots, dashes and underscores")
    if tenant is not None and all_tenants:
        raise SetupError("give --tenant or --all-tenants, not both")
    if (tenant is not None or all_tenants) and not adapter:
        given = "--all-tenants" if all_tenants else "--tenant"
        raise SetupError(f"{given} is for an adapter, and {file} names no folder of one")
    try:
        plan = keys and plan_of_recipe(Recipe.parse(keys := keys | {"name": name}))
        with connected(flags) as app:
            store = Store(app)
            if adapter:
                is_new = store.adapters.push(
                    name, adapter, None if tenant is None else checked_tenant(tenant), all_tenants
                )
                state = f"{'now' if is_new else 'unchanged at'} {adapter.digest[:12]}"
                users = "every tenant" if all_tenants else tenant or "the jobs that name no tenant"
                say(f"The adapter {name} is {state}, for {users}", output)
            if not (keys and plan):
                return
            version, is_new = store.recipes.push(name, keys)
    except (JobError, Mistake) as error:
        raise SetupError(f"{file}: {error}") from None
    say(f"{name} is {'now' if is_new else 'unchanged'} at version {version}", output)
    named = {column for each in plan.checks.expressions for column in each.columns}
    if columns := sorted(named.difference(DOCUMENT_COLUMNS)):
        say(f"Its checks need these in each job's `row`, being no fields: {', '.join(columns)}")


@options.with_flags(options.REDIS)
def recipes(
    name: Annotated[
        str | None, Argument(metavar="[NAME[@VERSION]]", help="A recipe to print as JSON.")
    ] = None,
    delete: Annotated[bool, Option("--delete", help="Delete every version of NAME.")] = False,
    **flags: Any,
) -> None:
    """List the recipes and the adapters that were pushed, or show or delete one."""
    from mlxq.store.store import Store

    if delete and not (name and RECIPE_NAME.fullmatch(name)):
        raise SetupError("--delete needs a recipe's name, without a version")
    with connected(flags) as app:
        store = Store(app)
        versions, adapters = store.recipes.versions(), store.adapters.listed()
        own, at, version = (name or "").partition("@")
        is_there = own in versions and (not at or version in map(str, versions[own]))
        if name and not (is_there or (delete and own in adapters)):
            raise SetupError(f"{name} has not been pushed; `mlxq recipes` lists those that have")
        if delete:
            store.recipes.delete(own)
            store.adapters.delete(own)
            say(f"{own} is deleted. A job that names it now fails.", output)
        elif name:
            print(
                json.dumps(json.loads(store.recipes.find(name).json), indent=2, ensure_ascii=False)
            )
        elif not (versions or adapters):
            say("No recipe has been pushed.", output)
    if versions and not name:
        rows = [[each, str(all[-1]), str(len(all))] for each, all in versions.items()]
        show_table(["recipe", "latest version", "versions"], rows)
    if adapters and not name:
        rows = [
            [each, own.digest[:12], "(all)" if own.is_for_all else own.tenant or "(none)"]
            for each, own in adapters.items()
        ]
        show_table(["adapter", "latest digest", "tenant"], rows)
