"""Writes the parts of docs/reference/ that come from the code. `make docs` runs it.

Each part stands in its page between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import ast
import inspect
import itertools
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import typer.main
from pydantic import BaseModel

from mlxq.job import PRIVATE_FIELDS, EmbedJob, ExtractJob, Job
from mlxq.settings import Settings
from mlxq.store.connection import celery_app
from mlxq_api.batches.storage import Storage
from mlxq_api.cli.main import app
from mlxq_api.http.app import make_api
from scripts.limits import LIMITS

REFERENCE = Path(__file__).parents[1] / "docs" / "reference"
_PART = re.compile(r"(<!-- generated: ([\w.]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_SAME_FLAGS = {"mlxq update": "mlxq extract", "mlxq up": "mlxq worker"}
_SAME_FLAGS["mlxq service install"] = "mlxq worker"


def table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        escaped = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
        return f"| {' | '.join(escaped)} |\n"

    return line(header) + "|---" * len(header) + "|\n" + "".join(map(line, rows))


def commands(group: Any, name: str) -> Iterator[tuple[str, Any]]:
    for own, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} {own}")
        else:
            yield f"{name} {own}", command


def flags() -> str:
    found, parts = dict(commands(typer.main.get_command(app), "mlxq")), []
    for name, command in found.items():
        rows = _flags_of(command)
        parts.append(f"## `{name}`\n\n{inspect.cleandoc(command.help)}\n")
        if other := _SAME_FLAGS.get(name):
            theirs = _flags_of(found[other])
            own = {flag for _, flag, *_ in rows}
            lacks = [flag for _, flag, *_ in theirs if flag not in own and "--" in flag]
            but = f", except {', '.join(lacks)}" * bool(lacks)
            parts.append(f"It takes the flags of [`{other}`](#{other.replace(' ', '-')}){but}.\n")
            rows = [row for row in rows if row not in theirs]
        for panel in dict.fromkeys(sorted((row[0] for row in rows), key=bool)):
            header = [panel or "Argument or flag", "Default", "Meaning"]
            parts.append(table(header, (row[1:] for row in rows if row[0] == panel)))
    return "\n".join(parts)


def _flags_of(command: Any) -> list[tuple[str, str, str, str]]:
    rows = []
    for each in (each for each in command.params if not each.hidden):
        names = [each.metavar or each.name.upper()]
        if each.param_type_name == "option":
            value = "" if each.is_flag else f" {each.metavar or each.name.split('_')[-1].upper()}"
            names = [name + value for name in (*each.opts, *each.secondary_opts)]
        default = each.show_default if isinstance(each.show_default, str) else each.default
        shown = "on" if default is True else "" if default is None or default is False else default
        spelled = ", ".join(f"`{name}`" for name in names)
        rows.append((each.rich_help_panel or "", spelled, str(shown), each.help))
    return rows


def fields(model: type[BaseModel]) -> str:
    """A field that has no docstring of its own means what it does in a job that generates."""
    meanings, rows = _docstrings(Job) | _docstrings(model), []
    for name, rule in model.model_json_schema()["properties"].items():
        field, rule = model.model_fields[name], rule.get("anyOf", [rule])[0]
        is_empty = field.default is None or field.default in ([], {})
        default = "required" if field.is_required() else "" if is_empty else None
        low, high = (rule.get(end) for end in ("minimum", "maximum"))
        span = "" if low is None else f"{low} or more" if high is None else f"{low} to {high}"
        if name not in PRIVATE_FIELDS:
            default = f"`{json.dumps(field.default)}`" if default is None else default
            rows.append([f"`{name}`", default, span * (name != "seed"), meanings[name]])
    return table(["Field", "Default", "Range", "Meaning"], rows)


def _docstrings(model: type[BaseModel]) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(model)).body
    found = {}
    for statement, after in itertools.pairwise(ast.iter_child_nodes(definition)):
        match statement, after:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(meaning))):
                found[name] = meaning
    return found


def routes() -> str:
    settings = Settings.model_construct()
    with tempfile.TemporaryDirectory() as folder:
        paths = make_api(celery_app(settings), settings, Storage(Path(folder))).openapi()["paths"]
    rows = (
        [
            f"`{method.upper()} {path}`",
            route.get("description") or route["summary"].rstrip(".") + ".",
        ]
        for path, methods in paths.items()
        for method, route in methods.items()
    )
    return table(["Route", "What it does"], rows)


def limits() -> str:
    return "\n".join(
        f"## {title}\n\n{table(['What', 'At most'], rows.items())}"
        for title, rows in LIMITS.items()
    )


PARTS: dict[str, Callable[[], str]] = {
    "flags": flags,
    "routes": routes,
    "limits": limits,
    "mlxq.generate": lambda: fields(Job),
    "mlxq.embed": lambda: fields(EmbedJob),
    "mlxq.extract": lambda: fields(ExtractJob),
}


def pages() -> dict[Path, str]:
    """Return the text that each page of the reference should have."""
    return {
        page: _PART.sub(lambda at: f"{at[1]}\n{PARTS[at[2]]()}\n{at[3]}", page.read_text("utf-8"))
        for page in REFERENCE.glob("*.md")
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
