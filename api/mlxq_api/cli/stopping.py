"""`mlxq revoke` and `mlxq forget`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from mlxq.errors import SetupError
from mlxq_api.cli import options
from mlxq_api.cli.connecting import checked_tenant, connected
from mlxq_api.cli.terminal import say

if TYPE_CHECKING:
    from mlxq.store.store import Store

JobId = Annotated[str | None, Argument(metavar="[ID]", help="A job's id.", show_default=False)]
Tenant = Annotated[
    str | None, Option(help="All of this tenant's jobs, in place of one.", callback=checked_tenant)
]


@options.with_flags(options.REDIS)
def revoke(job_id: JobId = None, tenant: Tenant = None, **flags: Any) -> None:
    """Stop a job, or all the jobs that a tenant has now. It works while no worker is up."""
    from mlxq.client.store import QueueStore

    _require_one(job_id, tenant)
    with connected(flags) as app:
        store = QueueStore(app)
        if not job_id:
            count = len(store.revoke_tenant(str(tenant)))
            _apply_to_folders(store)
            say(f"{count:,} job(s) of {tenant} are revoked. Its later jobs will run")
            return
        if (state := store.states.read([job_id])[0].state) in ("SUCCESS", "FAILURE"):
            say(f"{job_id} has ended already, as {state}")
            raise typer.Exit(1)
        store.revoke([job_id])
    say(f"{job_id} is revoked" + ". No worker has taken a job with this id" * (state == "PENDING"))


@options.with_flags(options.FILES, options.REDIS)
def forget(job_id: JobId = None, tenant: Tenant = None, **flags: Any) -> None:
    """Stop a job or a tenant's jobs, and erase their prompts and answers. Their usage stays."""
    from mlxq.client.store import QueueStore
    from mlxq.settings import read_settings
    from mlxq.store.tenants.rewriting import rewrite_now

    _require_one(job_id, tenant)
    with connected(flags) as app:
        store = QueueStore(app)
        if job_id:
            (status,) = store.states.read([job_id])
            if not status.is_ours and status.state not in ("PENDING", "REVOKED"):
                raise SetupError(f"{job_id} is the id of another task, and not of an mlxq job")
            store.erase([job_id])
            say(f"{job_id} is erased" + ", if there was such a job" * (not status.is_ours))
        else:
            count = len(store.erase_tenant(str(tenant)))
            files = _apply_to_folders(store, read_settings(**flags).files)
            say(f"{count:,} job(s) and {files:,} file(s) or batch(es) of {tenant} are erased")
            if not (count or files):
                say("If you expected some, check the name against `mlxq usage`.")
        if refusal := rewrite_now(store):
            say(f"Redis's own files hold the text until it rewrites them. It said: {refusal}")
        if store.workers.relay_queues():
            say("The app's own worker erases the copies in its result backend.")


def _require_one(job_id: str | None, tenant: str | None) -> None:
    if bool(job_id) == bool(tenant):
        raise SetupError("give either a job's id or --tenant")


def _apply_to_folders(store: "Store", *more: Any) -> int:
    """Apply the orders to the APIs' folders that are on this machine. Each API also does so."""
    from mlxq.store.tenants.orders import Orders
    from mlxq_api.batches.erasure import apply_orders
    from mlxq_api.batches.storage import Storage

    orders, count = Orders(store.results), 0
    for folder in {*orders.folders(), *(each.expanduser().absolute() for each in more if each)}:
        try:
            if folder.is_dir():
                count += apply_orders(Storage(folder), orders)
        except OSError as error:
            say(f"Cannot use {folder}: {error.strerror}. Its API does this once it runs.")
    return count
