"""`mlxq pause`, `resume` and `cancel`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from mlxq.errors import SetupError
from mlxq_api.cli import options
from mlxq_api.cli.connecting import checked_tenant, connected
from mlxq_api.cli.terminal import say

if TYPE_CHECKING:
    from mlxq.store.operating.pausing import Pausing
    from mlxq.store.pauses import Pause

_RUN = "A run or a batch, by the name or the id that `mlxq status` shows."

Queue = Annotated[
    str | None,
    Argument(
        metavar="[QUEUE]", help="A queue, such as mlxq, or a model's name.", show_default=False
    ),
]
Tenant = Annotated[str | None, Option(help="A tenant, on every queue.", callback=checked_tenant)]
Run = Annotated[str | None, Option(help=_RUN)]


@options.with_flags(options.REDIS)
def pause(
    queue: Queue = None,
    tenant: Tenant = None,
    run: Run = None,
    every: Annotated[bool, Option("--all", help="Pause every queue that mlxq has now.")] = False,
    **flags: Any,
) -> None:
    """Start no more jobs of a queue, a tenant or a run. New jobs are accepted, and wait."""
    from mlxq.store.operating.pausing import Pausing
    from mlxq.store.pauses import Pause
    from mlxq.store.store import Store

    with connected(flags) as app:
        pausing = Pausing(Store(app))
        if chosen := _chosen(pausing, queue, tenant, run, every):
            say(pausing.pause(chosen))
            return
        for name in (queues := pausing.known_queues()):
            pausing.pause(Pause("queue", name))
        say(f"These queues are paused: {', '.join(queues)}. Running jobs finish, and others wait.")


@options.with_flags(options.REDIS)
def resume(
    queue: Queue = None,
    tenant: Tenant = None,
    run: Run = None,
    every: Annotated[bool, Option("--all", help="Resume every queue that is paused.")] = False,
    **flags: Any,
) -> None:
    """Let the jobs of a paused queue, tenant or run go on."""
    from mlxq.store.operating.pausing import Pausing
    from mlxq.store.store import Store

    with connected(flags) as app:
        pausing = Pausing(store := Store(app))
        chosen = _chosen(pausing, queue, tenant, run, every)
        pauses = (
            [chosen] if chosen else [p for p in store.broker.pauses.read() if p.kind == "queue"]
        )
        say("\n".join(map(pausing.resume, pauses)) or "No queue is paused.")
        for left in store.broker.pauses.read() if every else ():
            say(f"The {left.kind} {left.name} is still paused, until `{left.undoing}`.")


@options.with_flags(options.REDIS)
def cancel(run: Annotated[str, Argument(help=_RUN)], **flags: Any) -> None:
    """Stop a run or a batch, and revoke its jobs. The answers that it has are kept."""
    from mlxq.store.operating.pausing import Pausing
    from mlxq.store.store import Store

    with connected(flags) as app:
        say(Pausing(Store(app)).cancel(run))


def _chosen(
    pausing: "Pausing", queue: str | None, tenant: str | None, run: str | None, every: bool
) -> "Pause | None":
    """Return None for `--all`."""
    if sum(map(bool, (queue, tenant, run, every))) != 1:
        raise SetupError("give one of these: a queue, --tenant, --run or --all")
    if every:
        return None
    return pausing.named(
        "queue" if queue else "run" if run else "tenant", str(queue or run or tenant)
    )
