"""Find the linear layers of a `Sequential` that take a flattened feature map."""

import re
from collections.abc import Iterator

from tensorpack._formats.torch7.modules import class_name, convolution_of
from tensorpack._formats.torch7.objects import Table, View, positions
from tensorpack._tensor.layer import Flattening, flattening_of

_KEEPING_THE_CHANNELS = re.compile(
    r"(Spatial|Volumetric)\w*(Pooling|Normalization|Dropout|LRN|Padding)"
    r"|ReLU6|(Leaky|P|R)?ReLU|ELU|Tanh|Sigmoid|Threshold|Dropout|Identity|Copy|Contiguous"
)
_LINEAR = ("Linear", "LinearNoBias")
_FLATTENING = ("View", "Reshape")


def flattenings(objects: list[Table]) -> dict[Table, Flattening]:
    """`objects` has every object of a file, each after any that holds it."""
    found = {}
    entered: set[Table] = set()
    for container in objects:
        feature_map: tuple[int, int] | None = None  # its channels, and how many other axes it has
        is_flattened = False
        for module in _in_running_order(container, entered):
            name = class_name(module)
            weight = module.fields.get("weight")
            shape = weight.shape if isinstance(weight, View) else ()
            if name in _LINEAR and len(shape) == 2 and is_flattened and feature_map:
                found[module] = flattening_of("channels_first", shape[1], *feature_map)
            if name in _FLATTENING:
                is_flattened = True
            elif not _KEEPING_THE_CHANNELS.fullmatch(name):
                feature_map = convolution_of(module)
                is_flattened = False
    return found


def _in_running_order(container: Table, entered: set[Table]) -> Iterator[Table]:
    """The modules of a `Sequential` and of those inside it, each of which is entered only once."""
    pending = [container] if class_name(container) == "Sequential" else []
    while pending:
        module = pending.pop()
        if class_name(module) != "Sequential" or module in entered:
            yield module
            continue
        entered.add(module)
        inner = positions(module.fields.get("modules"))
        pending += [part for part in reversed(inner) if isinstance(part, Table)]
