"""What `tensorpack info --layers` prints."""

import json
from collections.abc import Iterator

from tensorpack._api.info_layers import outline_of
from tensorpack._base.notes import shape_text
from tensorpack._cli import output
from tensorpack._cli.wording import counted
from tensorpack._formats._shared.outline import OutlineLayer, Setting

_INDENT = "  "
_DEEPEST_INDENT = 20
# Without --all, a setting is cut to this length, and the mode that every module repeats is hidden.
_LONGEST_SETTING = 60
_MODE_SETTINGS = ("train", "training")


def print_layers(file: str, show_all: bool, as_json: bool) -> None:
    network = outline_of(file)
    if as_json:
        output.print_json(network)
        return
    output.say(f"{file}: {network.format}, {counted(len(network.layers), 'layer')}")
    rows = []
    for layer in network.layers:
        indent = _INDENT * min(layer.depth, _DEEPEST_INDENT)
        details = "; ".join(_details(layer, show_all))
        rows.append((indent + (layer.name or "(top)"), layer.kind, details))
    output.print_table(("name", "kind", "details"), rows)


def _details(layer: OutlineLayer, show_all: bool) -> Iterator[str]:
    # A node's tensors are among its inputs, and are shown with their shapes instead.
    computed_inputs = [name for name in layer.inputs if name and name not in layer.tensors]
    if computed_inputs:
        yield f"reads {', '.join(computed_inputs)}"
    if layer.outputs:
        yield f"gives {', '.join(layer.outputs)}"
    if layer.same_as is not None:
        yield f"the same module as {layer.same_as or '(top)'}"
    settings = [
        f"{key}={_setting_text(setting, show_all)}"
        for key, setting in layer.settings.items()
        if show_all or key not in _MODE_SETTINGS
    ]
    if settings:
        yield " ".join(settings)
    for name, shape in layer.tensors.items():
        yield f"{name.removeprefix(f'{layer.name}.')} {shape_text(shape)}"


def _setting_text(setting: Setting, show_all: bool) -> str:
    text = json.dumps(setting, ensure_ascii=False, separators=(",", ":"))
    if show_all or len(text) <= _LONGEST_SETTING:
        return text
    return text[: _LONGEST_SETTING - len("...")] + "..."
