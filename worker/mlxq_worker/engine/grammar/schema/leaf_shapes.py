"""Finds the shapes that a leaf of an answer may have, even while the answer is unfinished."""

from typing import Any

from mlxq.partial import PartialJson
from mlxq.result import Path
from mlxq_worker.engine.grammar.schema.convert import item_schemas
from mlxq_worker.engine.grammar.schema.document import Subschema
from mlxq_worker.engine.grammar.schema.objects import member_schemas
from mlxq_worker.engine.grammar.schema.shapes import Shape, shapes_of


class LeafShapes:
    def __init__(self, root: Subschema, answer: PartialJson) -> None:
        self._open = {each.path for each in answer.open}
        self._known: dict[Path, tuple[Any, list[Shape]]] = {}
        self._expanded: dict[tuple[Subschema, ...], list[Shape]] = {}
        self._root = root, answer.value

    def at(self, path: Path) -> list[Shape]:
        if not path:
            return self._shapes([[self._root[0]]])
        outer, key = self._container(path[:-1])[1], path[-1]
        if isinstance(key, str):
            return self._shapes([member_schemas(shape, key) for shape in outer])
        return self._shapes([item_schemas(shape, key) for shape in outer])

    def is_settled(self, path: Path) -> bool:
        """Return whether no later member of an open object can change a leaf's shapes."""
        return not any(
            path[:size] in self._open and len(self._container(path[:size])[1]) > 1
            for size in range(len(path))
        )

    def _container(self, path: Path) -> tuple[Any, list[Shape]]:
        if path not in self._known:
            outer = self._container(path[:-1])[0] if path else {}
            # A key that comes twice has its last value, which may be of another type.
            value = _within(outer, path[-1]) if path else self._root[1]
            kind = "object" if isinstance(value, dict) else "array"
            shapes = [shape for shape in self.at(path) if kind in shape.types()]
            if shapes[1:] and isinstance(value, dict):
                shapes = [each for each in shapes if self._fits(each, value, path in self._open)]
            self._known[path] = value, shapes
        return self._known[path]

    def _shapes(self, ways: list[list[Subschema]]) -> list[Shape]:
        for nodes in map(tuple, ways):
            if nodes not in self._expanded:
                self._expanded[nodes] = shapes_of(nodes)
        unique = dict.fromkeys(map(tuple, ways))
        return [shape for nodes in unique for shape in self._expanded[nodes]] or [Shape()]

    def _fits(self, shape: Shape, members: dict[str, Any], is_open: bool) -> bool:
        """Return whether an object can be of this shape, by its keys and its listed values."""
        required = {key for keys in shape.values("required") for key in keys}
        return (is_open or required <= members.keys()) and all(
            any(each.types() and (each.listed() is None or each.admits(value)) for each in inner)
            for key, value in members.items()
            for inner in [self._shapes([member_schemas(shape, key)])]
        )


def _within(container: Any, key: str | int) -> Any:
    try:
        return container[key]
    except (LookupError, TypeError):
        return None
