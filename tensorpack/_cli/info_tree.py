"""`tensorpack info --tree`."""

from tensorpack._api.info_tree import TreeEntry, list_tree
from tensorpack._cli import output

# Without --all, long lists and texts are cut short. A dict is always shown whole.
_MOST_ITEMS = 20
_LONGEST_DESCRIPTION = 99
_INDENT = "  "


def print_tree(file: str, show_all: bool, as_json: bool) -> None:
    found = list_tree(file)
    if as_json:
        output.print_json(found)
        return
    output.say(f"{file}: {found.format}, {found.root.description}")
    _print_parts(found.root, "", _INDENT, show_all)
    for note in found.notes:
        output.say(note.message)


def _print_parts(holder: TreeEntry, prefix: str, indent: str, show_all: bool) -> None:
    shown = holder.parts
    if not show_all and holder.kind != "dict":
        shown = shown[:_MOST_ITEMS]
    for part in shown:
        path = prefix + part.key
        text = part.description
        if not show_all and len(text) > _LONGEST_DESCRIPTION:
            text = text[: _LONGEST_DESCRIPTION - len("...")] + "..."
        if part.tensor not in (None, path):
            text += f", named {part.tensor}"
        output.say(f"{indent}{part.key}: {text}")
        _print_parts(part, f"{path}.", indent + _INDENT, show_all)
    hidden_count = len(holder.parts) - len(shown)
    if hidden_count:
        output.say(f"{indent}and {hidden_count:,} more, which --all lists")
