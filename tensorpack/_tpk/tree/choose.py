"""The part of a tree that some dotted paths lead to, in its old nesting."""

from collections.abc import Iterable
from dataclasses import replace

from tensorpack._base.names import dotted, is_within
from tensorpack._tpk.tree.nodes import Kind, Label, TreeNode, dict_node, scalar_node

# Any other label is true only of a container that has all its items.
_LABELS_OF_ANY_PART = (Label.TUPLE, Label.ORDERED_DICT, Label.COUNTER)


def chosen_part(root: TreeNode, paths: Iterable[str]) -> tuple[TreeNode, set[str]]:
    """The part, and the paths that lead to something.

    A dict loses its other keys, and a list has None for its other items. A path may end inside a
    key, as "fc" does in a state dict's "fc.weight".
    """
    found = set()
    nothing = scalar_node(None)

    def part_of(node: TreeNode, prefix: str, paths: list[str]) -> TreeNode:
        chosen = {}
        for position in range(node.first_value(), len(node.children)):
            name = dotted(prefix, node.step_to(position))
            ending = [path for path in paths if is_within(name, path)]
            going_on = [path for path in paths if path.startswith(f"{name}.")]
            found.update(ending)
            if going_on:
                chosen[position] = part_of(node.children[position], name, going_on)
            if ending:
                chosen[position] = node.children[position]
            elif going_on and found.isdisjoint(going_on):
                del chosen[position]
        if node.label == Label.INSTANCE:  # It was made from a tuple.
            node = replace(node, label=Label.TUPLE, details=None)
        if node.label not in _LABELS_OF_ANY_PART:
            node = replace(node, label="", details=None)
        first = node.first_value()
        if node.kind is Kind.DICT:
            items = ((node.children[position - first], item) for position, item in chosen.items())
            return dict_node(items, node.label, node.details)
        values = (chosen.get(position, nothing) for position in range(first, len(node.children)))
        return replace(node, children=(*node.children[:first], *values))

    return part_of(root, "", list(paths)), found
