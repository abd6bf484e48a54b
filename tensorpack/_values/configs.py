"""OmegaConf's containers, which are stored as their content. This module never imports OmegaConf.

Interpolations stay as they were written. Resolving one could copy a secret out of the environment.
"""

import sys
from typing import Any

from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode, list_node
from tensorpack._values.classes import UNLISTED_VALUES, full_name, mismatch
from tensorpack._values.context import Details, NodeOf, Restoring, expect

INTERPOLATION = "${"


def is_config(value: Any) -> bool:
    omegaconf = sys.modules.get("omegaconf")
    return omegaconf is not None and isinstance(value, omegaconf.Container)


def to_node(config: Any, node_of: NodeOf) -> TreeNode:
    to_container = sys.modules["omegaconf"].OmegaConf.to_container
    content = to_container(config)
    if isinstance(content, dict):
        node = node_of(content, "")
    elif isinstance(content, list | tuple):
        node = list_node(node_of(item, "[{}]", at) for at, item in enumerate(content))
    else:  # The container itself is None, missing or an interpolation.
        return node_of(content, "")

    class_name = full_name(type(config))
    if config._get_parent_container() is None or INTERPOLATION not in repr(content):
        return labels.config(class_name, node)

    root = config
    keys: list[TreeNode] = []
    while root._get_parent_container() is not None:
        keys.insert(0, node_of(root._key(), " has a key that"))
        root = root._get_parent_container()
    return labels.config(class_name, node, node_of(to_container(root), "._get_root()"), keys)


def restore_config(content: Any, details: Details, restoring: Restoring) -> Any:
    name = expect(details["class"], str)
    if name.endswith(".TupleConfig"):
        content = tuple(content)
    cls = restoring.classes.get(name)
    omegaconf = sys.modules.get("omegaconf")
    if cls is None or omegaconf is None or not issubclass(cls, omegaconf.Container):
        restoring.note_class(UNLISTED_VALUES, name)
        return content
    try:
        return _config(omegaconf.OmegaConf.create, content, details)
    except omegaconf.errors.OmegaConfBaseException as error:
        reason = str(error).partition("\n")[0]
        raise mismatch(cls, f"is refused by OmegaConf ({reason:.200})", restoring) from error


def _config(create: Any, content: Any, details: Details) -> Any:
    if "root" not in details:
        return create(content, flags={"allow_objects": True})
    keys = expect(details["keys"], list)
    config = create(_with_part(details["root"], keys, content), flags={"allow_objects": True})
    for key in keys:
        config = config[key]
    return config


def _with_part(outer: Any, keys: list[Any], part: Any) -> Any:
    """Plain containers with `part` where the keys lead. An edit may have changed it since."""
    if not keys:
        return part
    if not isinstance(outer, dict | list | tuple):
        raise ValueError("its keys lead out of its root")
    copy: Any = dict(outer) if isinstance(outer, dict) else list(outer)
    copy[keys[0]] = _with_part(copy[keys[0]], keys[1:], part)
    return type(outer)(copy)
