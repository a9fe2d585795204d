"""`mlxq flower`."""

from typing import Annotated, Any

from typer import Context, Option

from mlxq_api.cli import options
from mlxq_api.cli.terminal import exit_now


@options.with_flags(options.REDIS)
def flower(
    context: Context,
    host: Annotated[
        str, Option(help="The address to listen on. Any but loopback needs FLOWER_BASIC_AUTH.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on.", min=1, max=65535)] = 5555,
    **flags: Any,
) -> None:
    """Serve Flower, set up for mlxq's queues and jobs. Any other flag is Flower's own."""
    from mlxq.extras import require
    from mlxq.settings import read_settings
    from mlxq.store.connection import celery_app, check_connection

    require("flower")
    from mlxq_api.flower.server import serve

    check_connection(celery := celery_app(read_settings(**flags)))
    serve(celery, host, port, context.args)
    exit_now(0)  # Its history is saved, and one of its threads may still be waiting for Redis.
