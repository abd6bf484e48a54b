"""Whether a layer's inputs are a flattened feature map, from the layers before it."""

import math
import re
from collections.abc import Iterator
from itertools import dropwhile, takewhile

from tensorpack._formats.keras.config import Config
from tensorpack._tensor.core import Shape
from tensorpack._tensor.layer import NOT_FLATTENED, Flattening, FlattenOrder, flattening_of

_UNDECIDED = Flattening("channels_last")
_MOST_STEPS = 200

_ELEMENTWISE = re.compile(
    r"(Alpha|Gaussian)?Dropout|GaussianNoise|Activation|ActivityRegularization|Identity|Rescaling"
    r"|(Leaky|P|Thresholded)?ReLU|ELU|Softmax|(Batch|Layer|Group)Normalization|InputLayer"
)
# These work on a feature map, and their names give its number of spatial axes.
_ON_A_MAP = re.compile(
    r"(?:(?:Depthwise|Separable)?Conv|ConvLSTM|(?:Max|Average)Pooling|UpSampling|ZeroPadding"
    r"|Cropping|SpatialDropout)([123])D(?:Transpose)?"
)
# These give vectors or sequences, which torch flattens as Keras does.
_WITHOUT_A_MAP = re.compile(
    r"Global(Max|Average)Pooling[123]D|LSTM|GRU|SimpleRNN|RNN|Bidirectional|Embedding"
    r"|MultiHeadAttention|RepeatVector|Flatten"
)
_MERGING = ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract")


def flattening_before(layer: Config, inputs: int) -> Flattening:
    """What the JSON shows of the `inputs` of a Dense, a normalization or a recurrent layer."""
    if len(layer.inputs) > 1:  # The layer is shared.
        return _UNDECIDED
    earlier = dropwhile(_is_elementwise, _earlier_layers(layer))
    nearest = next(earlier, None)
    if nearest is None:
        return NOT_FLATTENED if layer.settings else _UNDECIDED
    if _flattens(nearest):
        return _map_into(nearest, inputs)
    name = nearest.class_name
    is_known = name in ("Dense", "Reshape") or _WITHOUT_A_MAP.fullmatch(name)
    return NOT_FLATTENED if is_known or _ON_A_MAP.fullmatch(name) else _UNDECIDED


def _earlier_layers(layer: Config) -> Iterator[Config]:
    """Follow first inputs back to the model's input. An empty `Config` ends a broken trail."""
    for _ in range(_MOST_STEPS):
        if not layer.inputs:
            return
        if layer.before is None or (len(layer.inputs) > 1 and layer.class_name not in _MERGING):
            break
        layer = _innermost(layer.before)
        yield layer
    yield Config()


def _innermost(layer: Config) -> Config:
    """The layer that does the last of the work of a nested model or a wrapper."""
    for _ in range(_MOST_STEPS):
        if layer.class_name == "TimeDistributed":
            layer = layer.unwrapped()
        elif len(layer.outputs) == 1:
            layer = layer.outputs[0]
        else:
            break
    return layer


def _is_elementwise(layer: Config) -> bool:
    return _ELEMENTWISE.fullmatch(layer.class_name) is not None


def _flattens(layer: Config) -> bool:
    target_shape = layer.settings.get("target_shape")
    makes_a_vector = isinstance(target_shape, list) and len(target_shape) == 1
    return layer.class_name == "Flatten" or (layer.class_name == "Reshape" and makes_a_vector)


def _map_into(flatten: Config, inputs: int) -> Flattening:
    earlier = list(_earlier_layers(flatten))
    maker = next((layer for layer in earlier if not _keeps_the_axes(layer)), None)
    maker_class = "" if maker is None else maker.class_name
    if maker is not None and maker_class in ("Permute", "Reshape"):
        return _after_new_axes(maker)

    on_a_map = _ON_A_MAP.fullmatch(maker_class)
    # With channels_first, Flatten moves the channels to the end before it flattens.
    moves_channels = flatten.has_channels_first
    is_channels_first = maker.has_channels_first if maker and on_a_map else moves_channels
    if moves_channels and not is_channels_first:
        return _UNDECIDED
    stays_first = is_channels_first and not moves_channels
    order: FlattenOrder = "channels_first" if stays_first else "channels_last"

    shape = _recorded_shape(flatten, earlier, inputs)
    if len(shape) > 2 or (on_a_map and len(shape) == 2):
        return Flattening(order, shape if is_channels_first else (shape[-1], *shape[:-1]))
    if on_a_map:
        channels = _channels(earlier)
        if channels == 1:  # A single channel is first as much as it is last.
            order = "channels_first"
        return flattening_of(order, inputs, channels, int(on_a_map[1]))
    if maker is None and len(shape) == 2:  # The model's input is an image with no channel axis.
        return Flattening("channels_first", (1, *shape))
    return NOT_FLATTENED if _WITHOUT_A_MAP.fullmatch(maker_class) or len(shape) == 1 else _UNDECIDED


def _after_new_axes(layer: Config) -> Flattening:
    """A model that was ported from PyTorch moves the channels to the front before it flattens."""
    axes = layer.settings.get("dims")
    if isinstance(axes, list) and axes == [len(axes), *range(1, len(axes))]:
        return Flattening("channels_first")
    return _UNDECIDED


def _recorded_shape(flatten: Config, earlier: list[Config], inputs: int) -> Shape:
    """The shape that is flattened, or () if the JSON does not give one of that size."""
    of_that_shape = [flatten, *takewhile(_is_elementwise, earlier)]
    shape = next((layer.input_shape for layer in of_that_shape if layer.input_shape), ())
    return shape if math.prod(shape) == inputs else ()


def _keeps_the_axes(layer: Config) -> bool:
    return _is_elementwise(layer) or layer.class_name in ("Dense", *_MERGING)


def _channels(earlier: list[Config]) -> int:
    """How many channels the map after these layers has, or 0 if their settings do not show it."""
    for layer in earlier:
        name = layer.class_name
        if "Conv" in name or name in ("Dense", "Concatenate"):
            return 0 if "Depthwise" in name else layer.count("filters")
        if not _keeps_the_axes(layer) and not _ON_A_MAP.fullmatch(name):
            break
    return 0
