"""`mlxq keys`."""

import contextlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from mlxq.errors import SetupError
from mlxq_api.cli import options
from mlxq_api.cli.connecting import checked_tenant, connected
from mlxq_api.cli.terminal import output, say, show_table

if TYPE_CHECKING:
    from mlxq.store.tenants.keys import ApiKeys

keys = typer.Typer(help="Create, list and revoke tenants' API keys.", no_args_is_help=True)

AsJson = Annotated[bool, Option("--json", help="Print a line of JSON for each key.")]


@keys.command()
@options.with_flags(options.REDIS)
def create(
    tenant: Annotated[
        str, Option(help="The tenant whose jobs the key sends and sees.", callback=checked_tenant)
    ],
    priority: Annotated[
        int,
        Option(
            min=0,
            max=9,
            help="The highest priority that its jobs can have, where 0 is the highest.",
        ),
    ] = 0,
    in_flight: Annotated[
        int | None,
        Option(min=1, max=10**9, help="The most jobs that the tenant may have queued or running."),
    ] = None,
    tokens_per_day: Annotated[
        int | None,
        Option(
            min=1,
            max=10**15,
            help="The most tokens of prompts and answers that the tenant may use in a day.",
        ),
    ] = None,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Create a key, and print it. Only a digest of it is stored."""
    from mlxq.store.tenants.keys import ApiKey

    if not tenant.isprintable():
        raise SetupError("--tenant has a line break or another character that cannot be shown")
    asked = ApiKey(
        tenant=tenant, priority=priority, in_flight=in_flight, tokens_per_day=tokens_per_day
    )
    with _stored(flags) as stored:
        is_first = not stored.exist()
        key, secret = stored.create(asked)
    print(json.dumps({"key": secret} | key.model_dump(mode="json")) if as_json else secret)
    say(f"This is the key {key.id} of {tenant}. It cannot be shown again.")
    if is_first:
        say("From now on every request to the API needs a key. MLXQ_API_KEY is the operator's.")


@keys.command("list")
@options.with_flags(options.REDIS)
def list_keys(
    tenant: Annotated[str | None, Option(help="Show only this tenant.")] = None,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """List the keys, without their secrets."""
    with _stored(flags) as stored:
        found = stored.of(tenant)
    if as_json:
        print("".join(f"{key.model_dump_json()}\n" for key in found), end="")
    elif not found:
        say("There is no key. Make one with `mlxq keys create --tenant NAME`.", output)
    else:
        header = ["id", "tenant", "priority", "in flight", "tokens a day", "created", "revoked"]
        rows = [
            [
                *(key.id, key.tenant, str(key.priority)),
                *(f"{limit:,}" if limit else "" for limit in (key.in_flight, key.tokens_per_day)),
                *(f"{time:%Y-%m-%d}" if time else "" for time in (key.created, key.revoked)),
            ]
            for key in found
        ]
        show_table(header, rows)


@keys.command()
@options.with_flags(options.REDIS)
def revoke(
    key_id: Annotated[
        str | None, Argument(metavar="[ID]", help="The key's id, or the key itself.")
    ] = None,
    tenant: Annotated[str | None, Option(help="Revoke all of this tenant's keys.")] = None,
    **flags: Any,
) -> None:
    """Revoke a key, from the next request on. Its jobs and batches go on."""
    if bool(key_id) == bool(tenant):
        raise SetupError("give either a key's id or --tenant")
    with _stored(flags) as stored:
        revoked = stored.revoke(key_id, tenant)
    if not revoked:
        lack = f"{tenant} has no key to revoke" if tenant else "there is no such key"
        raise SetupError(f"{lack}; `mlxq keys list` shows the keys")
    for key in revoked:
        say(f"The key {key.id} of {key.tenant} is revoked.")


@contextlib.contextmanager
def _stored(flags: dict[str, Any]) -> Iterator["ApiKeys"]:
    from mlxq.store.store import Store
    from mlxq.store.tenants.keys import ApiKeys

    with connected(flags) as app:
        yield ApiKeys(Store(app).results)
