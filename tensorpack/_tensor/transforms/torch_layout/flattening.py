"""Put the inputs of a layer that follows a flattened feature map in torch's order."""

import math
import operator
from collections.abc import Mapping
from typing import Any

from tensorpack._base.errors import refusal
from tensorpack._base.notes import shape_text
from tensorpack._tensor.axes import Unfit, map_text, whole_numbers
from tensorpack._tensor.core import Attrs, Shape
from tensorpack._tensor.layer import SPATIAL_LETTERS, UNKNOWN_SIZE, Axes, spatial

FeatureMaps = Mapping[str, Shape]  # C, H and W, by the name of a layer


class NeedsFeatureMap(Unfit):
    """The user must give the size of a feature map, or has given one that cannot be right."""


def checked_maps(file: str, given: Any) -> dict[str, Shape]:
    """The option `flatten`, whose maps are sequences or text such as "4x6x5"."""
    try:
        maps = {str(name): _sizes(sizes) for name, sizes in given.items()}
    except (AttributeError, TypeError, ValueError):
        cause = f"flatten is {given!r:.200}"
        advice = "Give each layer's name with the sizes C, H and W, as in --flatten fc=4x6x5."
        raise refusal("bad_argument", file, cause, advice) from None
    return maps


def _sizes(given: Any) -> Shape:
    if isinstance(given, str):
        given = map(int, given.lower().replace("×", "x").split("x"))
    sizes = tuple(map(operator.index, given))
    if not 1 <= len(sizes) - 1 <= len(SPATIAL_LETTERS) or min(sizes) < 1:
        raise ValueError
    return sizes


def order_of(attrs: Attrs) -> str:
    """Where a file does not say, Keras's own class still shows its order."""
    default = "channels_last" if attrs.get("op") == "Dense" else "channels_first"
    return str(attrs.get("flatten_order", default))


def may_be_flattened(attrs: Attrs) -> bool:
    """Whether the inputs would need reordering if they were a map, and the file leaves it open."""
    return order_of(attrs) not in ("channels_first", "none") and "feature_map" not in attrs


def agrees(given: Shape, attrs: Attrs, inputs: int) -> bool:
    """Whether the user's feature map fits a layer's inputs, and all that the file says of them."""
    recorded = whole_numbers(attrs.get("feature_map")) or (UNKNOWN_SIZE,) * len(given)
    if math.prod(given) != inputs or len(recorded) != len(given):
        return False
    return all(known in (size, UNKNOWN_SIZE) for known, size in zip(recorded, given, strict=True))


def _feature_map_of(attrs: Attrs, inputs: int, given: Shape | None) -> Shape | None:
    """The whole size of the map that was flattened, or None if the inputs are to stay in order."""
    recorded = whole_numbers(attrs.get("feature_map"))
    shown = map_text(attrs)
    if given is not None:
        if order_of(attrs) == "none":
            raise NeedsFeatureMap("the file says that no feature map is flattened before it")
        if not agrees(given, attrs, inputs):
            has = f"a feature map of {shown}" if recorded else "no such map"
            raise NeedsFeatureMap(
                f"its {inputs} inputs are {has}, and {shape_text(given)} was given"
            )
        return given
    if recorded and UNKNOWN_SIZE not in recorded:
        if math.prod(recorded) != inputs or len(recorded) - 1 > len(SPATIAL_LETTERS):
            raise Unfit(f"its {inputs} inputs cannot be the feature map of {shown} that it states")
        return recorded
    if recorded and order_of(attrs) != "channels_first":
        raise NeedsFeatureMap(f"it follows a flattened feature map, of which the file has {shown}")
    return None


def split_inputs(axes: Axes, attrs: Attrs, given: Shape | None) -> tuple[Axes, dict[str, object]]:
    """The axes with those of any feature map among them, and the attributes for torch's order."""
    feature_map = _feature_map_of(attrs, axes.get("i", 1), given)
    if feature_map is None:
        return axes, {}
    return _with_map_axes(axes, attrs, feature_map), in_torchs_order(feature_map)


def _with_map_axes(axes: Axes, attrs: Attrs, feature_map: Shape) -> Axes:
    channels = {"i": feature_map[0]}
    positions = spatial(feature_map[1:])
    orders = {
        "channels_first": channels | positions,
        "channels_last": positions | channels,
        "column_major": channels | dict(reversed(positions.items())),
    }
    if order_of(attrs) not in orders:
        raise Unfit(f"its inputs are in the unknown order {order_of(attrs)!r:.40}")
    split: dict[str, int] = {}
    for letter, size in axes.items():
        split |= orders[order_of(attrs)] if letter == "i" else {letter: size}
    return split


def in_torchs_order(feature_map: Shape) -> dict[str, object]:
    """The changes to the attributes of a tensor whose inputs have been put in torch's order."""
    return {"flatten_order": "channels_first", "feature_map": list(feature_map)}
