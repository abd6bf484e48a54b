"""DCP's planner turns every key into text before any storage sees it, so 0 and "0" look alike."""

import re
from dataclasses import replace

from tensorpack._base.names import dotted
from tensorpack._base.notes import Topic
from tensorpack._source.source import Source
from tensorpack._tpk.tree.nodes import Kind, TreeNode, dict_node, scalar_node

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_KEYS_AS_TEXT = Topic(
    "converted",
    "Gave the keys of 1 dict as text, as DCP saved them, although they may have been integers",
    "Gave the keys of {count} dicts as text, as DCP saved them, although they may have been "
    "integers",
)


def mend_keys(source: Source, root: TreeNode) -> TreeNode:
    """Give integer keys back where the state itself shows them, and report the other dicts."""
    done: dict[TreeNode, TreeNode] = {}

    def mended(node: TreeNode, path: str) -> TreeNode:
        # DCP takes apart only dicts and lists, and what it makes of them has no label.
        if node.label or node.kind not in (Kind.DICT, Kind.LIST):
            return node
        if node not in done:
            known = _with_known_integers(node) if node.kind is Kind.DICT else node
            values = [mended(value, dotted(path, step)) for step, value in known.entries()]
            keys = known.children[: len(known.children) - len(values)]
            if any(map(_looks_like_integer, keys)):
                source.report(_KEYS_AS_TEXT, path or "value")
            done[node] = replace(known, children=(*keys, *values))
        return done[node]

    return mended(root, "")


def _looks_like_integer(key: TreeNode) -> bool:
    return key.kind is Kind.TEXT and _INTEGER.fullmatch(key.value) is not None


def _with_known_integers(node: TreeNode) -> TreeNode:
    """The same dict, in which the state of one of torch's optimizers or schedulers is mended."""
    fields = dict(node.entries())
    if "state" in fields and _numbers_its_parameters(fields.get("param_groups")):
        numbered = fields["state"]
    elif fields.keys() >= {"milestones", "gamma", "last_epoch"}:  # MultiStepLR
        numbered = fields["milestones"]
    else:
        return node
    if numbered.kind is not Kind.DICT:
        return node
    with_integers = dict_node(
        (scalar_node(int(key.value)) if _looks_like_integer(key) else key, value)
        for key, value in numbered.items()
    )
    children = [with_integers if child is numbered else child for child in node.children]
    return replace(node, children=children)


def _numbers_its_parameters(groups: TreeNode | None) -> bool:
    """An optimizer's groups list the keys of its state, and a list keeps the types of its items."""
    if groups is None or groups.kind is not Kind.LIST:
        return False
    lists = [dict(group.entries()).get("params") for group in groups.children]
    return all(
        keys is not None and all(key.kind is Kind.INT for key in keys.children) for keys in lists
    )
