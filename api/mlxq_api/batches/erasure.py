"""Applies the orders about tenants to the API's folder. Any process may do so, at any time."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq.files import encoding_of, locked_folder, opened, replace_file
from mlxq.store.tenants.orders import Orders
from mlxq_api.batches.records import FileRecord, Record
from mlxq_api.batches.storage import CONTENT, TENANTS, Storage


def apply_orders(storage: Storage, orders: Orders) -> int:
    """Cancel the batches of revoked tenants, and remove what erased ones had.

    Return how many files and batches were removed or rewritten.
    """
    revoked, erased, count = orders.after("revoked"), orders.after("erased"), 0
    for batch in filter(None, map(storage.batches.read, storage.batches.ids() if revoked else ())):
        if not batch.ended_at and batch.tenant in _concerning(batch, revoked):
            storage.ask_to_cancel(batch.id)
        if batch.tenant in _concerning(batch, erased):
            storage.batches.remove(batch.id)
            count += 1
    if erased:
        storage.files.remove_expired()  # They would otherwise keep their text for some minutes.
    for file in filter(None, map(storage.files.read, storage.files.ids() if erased else ())):
        tenants = _concerning(file, erased)
        if file.tenant in tenants:
            storage.files.remove(file.id)
            count += 1
        elif tenants and file.tenant is None:
            folder = storage.files.folder(file.id)
            # Another process may have just deleted it, or be doing the same.
            with contextlib.suppress(SetupError, FileNotFoundError), locked_folder(folder, ""):
                count += _remove_lines(storage, file, tenants)
    return count


def _concerning(record: Record, orders: dict[str, float]) -> dict[str, float]:
    since = record.created_at if record.stamp is None else record.stamp
    return {tenant: given_at for tenant, given_at in orders.items() if given_at > since}


def _remove_lines(storage: Storage, file: FileRecord, tenants: dict[str, float]) -> bool:
    """Take the requests that name these tenants, or their answers, out of an operator's file."""
    path = storage.files.folder(file.id) / CONTENT
    if file.purpose == "batch":
        has_changed = _without(path, "tenant", lambda line: line["body"]["tenant"] in tenants)
    else:
        listed = storage.batches.folder(file.filename.rpartition("_")[0]) / TENANTS
        of_tenant = json.loads(listed.read_bytes()) if listed.exists() else {}
        chosen = {custom_id for tenant in tenants for custom_id in of_tenant.get(tenant, ())}
        has_changed = bool(chosen) and _without(path, "", lambda line: line["custom_id"] in chosen)
    file.bytes, file.stamp = path.stat().st_size, max(tenants.values())
    storage.files.save(file)
    return has_changed


def _without(path: Path, mark: str, is_chosen: Callable[[Any], bool]) -> bool:
    """Only a line that holds `mark` is parsed. Return whether any was left out."""

    def is_left_out(line: str) -> bool:
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            return mark in line and is_chosen(json.loads(line.lstrip("\ufeff")))
        return False

    with opened(path) as file:
        found = encoding_of(file)
    encoding = found if found.startswith(("utf-16", "utf-32")) else "utf-8"
    how: dict[str, Any] = {"encoding": encoding, "errors": "surrogateescape", "newline": ""}
    with path.open(**how) as lines:
        if not any(map(is_left_out, lines)):
            return False
    with path.open(**how) as lines, (draft := path.with_suffix(".new")).open("w", **how) as kept:
        draft.chmod(0o600)
        kept.writelines(line for line in lines if not is_left_out(line))
    replace_file(draft, path)
    return True
