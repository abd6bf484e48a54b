"""Name the values in the nested dicts and lists that a caller hands to `write`.

This is the walk that `pack` uses, with the options that `write` needs. `pack` does the best that
it can with a file, whereas `write` has a caller who can correct a mistake:

| Case | `pack` | `write` |
| --- | --- | --- |
| A number or a text | Metadata | A tensor of rank 0 |
| None | A note | An error |
| Two values with one name | The second is renamed | An error |
| A cycle | Not followed | An error |
"""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tensorpack._base.errors import refusal
from tensorpack._base.names import key_text
from tensorpack._base.notes import Note
from tensorpack._source.build import link_objects
from tensorpack._source.graph import Branch, Edge, Plain, Vertex
from tensorpack._source.walk import Cycle, WalkOptions, walk
from tensorpack._tensor.exact import needs_a_tensor_each


@dataclass(frozen=True)
class NamedValues:
    """Each value that is to be a tensor under its dotted name, and notes on what has no value."""

    values: dict[str, Any]
    notes: list[Note] = field(default_factory=list)
    # The keys that lead to each value, unless its name is its one key. An integer stays an integer.
    paths: dict[str, list[str | int]] = field(default_factory=dict)


def name_values(file: str, nested: Any) -> NamedValues:
    if _is_flat(nested):
        return NamedValues(nested)
    if not _is_container(nested):
        cause = f"the tensors are given as one {type(nested).__name__}"
        raise refusal("bad_argument", file, cause, "Give a dict of names and arrays.")

    integer_keys: dict[Edge, int] = {}
    graph = link_objects(nested, partial(_describe, file, integer_keys))
    try:
        leaves = walk(graph, WalkOptions(keep_paths=True, refuse_cycles=True))
    except Cycle as cycle:
        cause = f"{cycle.args[0]!r} contains itself"
        raise refusal("bad_argument", file, cause, "Remove the cycle.") from None

    named = NamedValues({}, leaves.log.notes())
    for name, value, path in leaves.plain_values:
        if name in named.values:
            cause = f"two tensors would be named {name!r}"
            raise refusal("duplicate_name", file, cause, "Rename one of them.")
        named.values[name] = value
        named.paths[name] = [integer_keys.get(edge, str(edge.key)) for edge in path]
    return named


def _is_flat(nested: Any) -> bool:
    """Whether this is the usual dict of names and arrays, which is its own result."""
    if type(nested) is not dict:
        return False
    return set(map(type, nested)) <= {str} and set(map(type, nested.values())) <= {np.ndarray}


def _describe(file: str, integer_keys: dict[Edge, int], value: Any) -> Vertex:
    if not _is_container(value):
        return Plain(value)
    if not isinstance(value, Mapping):
        return Branch([Edge(str(position), item) for position, item in enumerate(value)])

    edges = []
    for key, item in value.items():
        edges.append(Edge(_step(file, key), item))
        if type(key) is int:
            integer_keys[edges[-1]] = key
    return Branch(edges)


def _step(file: str, key: Any) -> str:
    text = key_text(key)
    # In the place of a name, None or a fraction is far likelier a slip than a choice.
    if text is None or key is None or isinstance(key, float):
        raise refusal("bad_name", file, f"the name {reprlib.repr(key)} is not text", "Rename it.")
    return text


def _is_container(value: Any) -> bool:
    if hasattr(type(value), "__array__"):
        return False
    if isinstance(value, list | tuple):
        return needs_a_tensor_each(value)
    return isinstance(value, Mapping)
