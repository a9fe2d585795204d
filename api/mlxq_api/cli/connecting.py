"""Connects a command to the Redis that its flags name."""

import contextlib
from collections.abc import Iterator
from typing import Any

from mlxq.errors import SetupError
from mlxq.names import MAX_TENANT_LENGTH, valid_name


@contextlib.contextmanager
def connected(flags: dict[str, Any]) -> Iterator[Any]:
    """Yield a Celery app that has reached its broker and its result backend."""
    from mlxq.settings import read_settings
    from mlxq.store.connection import celery_app, check_connection

    with celery_app(read_settings(**flags)) as app:
        check_connection(app)
        yield app


def checked_tenant(tenant: str | None) -> str | None:
    if tenant is not None and valid_name(tenant) is None:
        raise SetupError(f"--tenant must be a name of 1 to {MAX_TENANT_LENGTH} characters")
    return tenant
