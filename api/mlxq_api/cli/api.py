"""`mlxq api`."""

import logging
import os
import re
import socket
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mlxq.errors import SetupError
from mlxq_api.cli import options
from mlxq_api.cli.terminal import log_to_terminal
from mlxq_api.network import is_loopback, listen

log = logging.getLogger(__name__)


@options.with_flags(options.FILES, options.REDIS, options.LOG)
def api(
    host: Annotated[
        str, Option(help="The address to listen on. Any but loopback needs MLXQ_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on.", min=1, max=65535)] = 8000,
    **flags: Any,
) -> None:
    """Serve OpenAI's API, and jobs by id, in front of the workers."""
    from mlxq.extras import require
    from mlxq.settings import read_settings
    from mlxq.store.connection import celery_app, check_connection

    require("api")
    import uvicorn

    from mlxq_api.batches.storage import Storage
    from mlxq_api.http.app import make_api

    settings = read_settings(**flags)
    if settings.api_key is None and not is_loopback(host):
        raise SetupError(f"on {host} others could send jobs: set MLXQ_API_KEY, or use 127.0.0.1")
    celery = celery_app(settings)
    check_connection(celery)
    listener = listen(host, port)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    log_to_terminal(logging.INFO, settings.log_format)
    folder = (settings.files or _usual_folder(celery)).expanduser().absolute()
    os.umask(0o077)  # Every file that this process writes holds prompts or answers.
    storage = Storage(folder)
    storage.files.make_private()
    storage.batches.make_private()
    app = make_api(celery, settings, storage)
    log.info("files and batches are kept in %s", folder)
    log.info("ready: http://%s:%d/v1", f"[{host}]" if ":" in host else host, port)
    config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=10)
    uvicorn.Server(config).run([listener])


def _usual_folder(celery: Any) -> Path:
    """Return a folder for this broker alone, or one system would run another's batches."""
    from platformdirs import user_data_path

    with celery.connection_for_write() as broker:
        options = broker.transport_options
        host = "localhost" if is_loopback(broker.hostname or "localhost") else broker.hostname
        server = options.get("master_name") or f"{host}-{broker.port or 6379}"
        name = (
            f"{server}-{broker.virtual_host.strip('/') or 0}{options.get('global_keyprefix', '')}"
        )
    return user_data_path("mlxq") / "files" / re.sub(r"[^\w.-]", "_", name)
