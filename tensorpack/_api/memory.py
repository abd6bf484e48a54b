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

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tensorpack._base.errors import refusal
from tensorpack._base.notes import Note
from tensorpack._source.build import link_objects
from tensorpack._source.graph import Branch, Edge, Plain, Vertex
from tensorpack._source.walk import Cycle, WalkOptions, walk
from tensorpack._tensor.exact import needs_a_tensor_each


def name_values(file: str, nested: Any) -> tuple[dict[str, Any], list[Note]]:
    """Each value that is to be a tensor, under its dotted name, and notes on what has no value."""
    if _is_flat(nested):
        return nested, []
    if not _is_container(nested):
        cause = f"the tensors are given as one {type(nested).__name__}"
        raise refusal("bad_argument", file, cause, "Give a dict of names and arrays.")
    graph = link_objects(nested, partial(_describe, file))
    try:
        leaves = walk(graph, WalkOptions(refuse_cycles=True))
    except Cycle as cycle:
        cause = f"{cycle.args[0]!r} contains itself"
        raise refusal("bad_argument", file, cause, "Remove the cycle.") from None
    values = {}
    for name, value in leaves.plain_values:
        if name in values:
            cause = f"two tensors would be named {name!r}"
            raise refusal("duplicate_name", file, cause, "Rename one of them.")
        values[name] = value
    return values, leaves.log.notes()


def _is_flat(nested: Any) -> bool:
    """Whether this is the usual dict of names and arrays, which is its own result."""
    if type(nested) is not dict:
        return False
    return set(map(type, nested)) <= {str} and set(map(type, nested.values())) <= {np.ndarray}


def _is_container(value: Any) -> bool:
    if hasattr(type(value), "__array__"):
        return False
    if isinstance(value, list | tuple):
        return needs_a_tensor_each(value)
    return isinstance(value, Mapping)


def _describe(file: str, value: Any) -> Vertex:
    if not _is_container(value):
        return Plain(value)
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    return Branch([Edge(_key_text(file, key), child) for key, child in items])


def _key_text(file: str, key: Any) -> str:
    if isinstance(key, bytes):  # as torchfile gives them
        return key.decode(errors="surrogateescape")
    if isinstance(key, str):
        return str.__str__(key)  # the text itself, even of an enum's member
    if hasattr(key, "__index__"):
        return str(key)
    raise refusal("bad_name", file, f"the name {key!r:.200} is not text", "Rename it.")
