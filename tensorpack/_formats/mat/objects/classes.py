"""The vertex that an object becomes. Any class that has no row in `_CLASSES` becomes a struct."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorpack._base.notes import Topic
from tensorpack._formats.mat import values
from tensorpack._formats.mat.objects.layers import ROLES, ToolboxLayer, describer
from tensorpack._formats.mat.objects.subsystem import (
    Object,
    UnknownForm,
    Value,
    element_count,
    entry,
)
from tensorpack._formats.mat.values import map_form, strings_form
from tensorpack._source.graph import Branch, Edge, Omitted, Plain, TensorLeaf, Vertex
from tensorpack._source.source import Source
from tensorpack._tensor.core import Shape, from_strings

_STRING_VERSION = 1
_MISSING_LENGTH = 2**64 - 1
_UTF16_UNITS_IN_A_WORD = 4
# What a table's `Properties` hold for its user. The rest is bookkeeping.
_TABLE_PROPERTIES = (
    "Description",
    "UserData",
    "VariableDescriptions",
    "VariableUnits",
    "VariableContinuity",
    "CustomProps",
    "VariableCustomProps",
)
_TIMETABLE_PROPERTIES = (
    "arrayProps",
    "varDescriptions",
    "varUnits",
    "varContinuity",
    "timeEvents",
    "CustomProps",
    "VariableCustomProps",
)
_MAP_TYPES = {"KeyType": "keyType", "ValueType": "valueType"}

# A figure is thousands of objects that all refer to each other, and none of them is data.
_GRAPHICS_PACKAGES = ("matlab.ui.", "matlab.graphics.")

_GRAPHICS = Topic(
    "left_out",
    "Left out 1 figure or other graphics object",
    "Left out {count} figures and other graphics objects",
)
_MISSING_STRINGS = Topic(
    "converted",
    "Made the missing strings of 1 array empty",
    "Made the missing strings of {count} arrays empty",
)


def describe_value(source: Source, value: Value) -> Vertex:
    """The vertex for a value inside an object, or for a variable that refers to objects."""
    if value.objects is not None:
        if len(value.objects) == 1:
            return _same_as(value.objects[0])
        return values.cell((len(value.objects),), value.objects)
    if value.has_field("EnumerationInstanceTag"):
        return _enumeration(source, value)
    if value.is_opaque:
        return values.unknown_object()
    if not isinstance(value.vertex, Branch):
        return value.vertex
    if _is_function_handle(value):
        return values.function_handle()
    if value.has_field("0"):  # No field has such a name, so this is a cell or a struct array.
        return values.cell((1, len(value.fields)), value.items())
    return _struct(value.fields)


def describe_object(source: Source, found: Object) -> Vertex:
    if found.class_name.startswith(_GRAPHICS_PACKAGES):
        return Omitted(_GRAPHICS)
    # A class that is not stored as expected still has its values kept, under MATLAB's own names.
    with suppress(UnknownForm):
        if found.class_name in _CLASSES:
            return _CLASSES[found.class_name](source, found)
        if found.class_name in _NETWORK_CLASSES:
            return _network_vertex(found)
        if found.class_name.startswith(_LAYER_PACKAGE):
            return _layer_vertex(found)
    if found.substitute is not None:
        return _same_as(found.substitute)
    return _struct(found.properties)


def _same_as(child: Object | Value) -> Branch:
    return Branch([Edge(None, child)])


def _struct(fields: dict[str, Value]) -> Branch:
    return Branch([Edge(name, value) for name, value in fields.items()])


def _is_function_handle(value: Value) -> bool:
    """Inside an object, a function handle is a cell of a reference's mark and a struct."""
    if not value.has_field("1") or not value.field("1").has_field("function_handle"):
        return False
    return value.field("0").starts_with_mark


def _strings(
    source: Source, texts: Sequence[str], shape: Shape, topic: Topic | None = None
) -> TensorLeaf:
    """A tensor of texts that are listed down its columns."""
    source.check_shape("a string array", shape)
    source.count_output(sum(map(len, texts)))
    array = np.empty(len(texts), object)
    array[:] = [text.encode(errors="surrogatepass") for text in texts]
    return TensorLeaf(from_strings(array.reshape(shape, order="F")), topic)


def _string(source: Source, found: Object) -> Vertex:
    """A string array is uint64s: a version, a rank, a size, each length, and the UTF-16 text."""
    if found.substitute is None:
        raise UnknownForm
    words = found.substitute.numbers()
    if words.dtype != np.uint64 or len(words) < 2 or words[0] != _STRING_VERSION:
        raise UnknownForm
    lengths_start = 2 + int(words[1])
    shape = tuple(words[2:lengths_start].tolist())
    text_start = lengths_start + element_count(shape)
    if text_start > len(words):
        raise UnknownForm
    lengths = words[lengths_start:text_start].tolist()
    is_missing = [length == _MISSING_LENGTH for length in lengths]
    topic = _MISSING_STRINGS if any(is_missing) else None
    lengths = [0 if length == _MISSING_LENGTH else length for length in lengths]
    if sum(lengths) > (len(words) - text_start) * _UTF16_UNITS_IN_A_WORD:
        raise UnknownForm

    units = words[text_start:].astype("<u8").view("<u2")
    texts = []
    start = 0
    for length in lengths:
        texts.append(values.decode(units[start : start + length].tobytes(), "utf-16-le"))
        start += length
    if len(texts) == 1 and topic is None:
        return Plain(texts[0])
    items = [None if missing else text for text, missing in zip(texts, is_missing, strict=True)]
    form = partial(strings_form, shape, items)
    return replace(_strings(source, texts, shape, topic), form=form)


def _enumeration(source: Source, value: Value) -> Vertex:
    """The names of an enumeration array's members."""
    name_of = value.subsystem.catalogue.name
    names = [name_of(number) for number in value.field("ValueNames").integers()]
    places = value.field("ValueIndices")
    texts = [entry(names, place) for place in places.integers()]
    if len(texts) == 1:
        return Plain(texts[0])
    assert places.tensor is not None  # It gave integers.
    return _strings(source, texts, places.tensor.shape)


def _texts(cell: Value) -> list[str]:
    return [item.text() for item in cell.items()]


def _column(source: Source, value: Value) -> Vertex | Value:
    """A cell of char rows as a column of strings. Any other value stays as it is."""
    try:
        texts = _texts(value)
    except UnknownForm:
        return value
    return _strings(source, texts, (len(texts), 1))


def _unless_empty(fields: dict[str, Value], names: Sequence[str]) -> list[Edge]:
    present = [name for name in names if name in fields]
    return [Edge(name, fields[name]) for name in present if not fields[name].is_empty]


def _table_columns(source: Source, data: Value, spellings: Sequence[Value | None]) -> list[Edge]:
    """A table's columns, under the first of these lists of names that is in use.

    Names that an older MATLAB would reject are saved apart from the names that stand in for them.
    """
    in_use = [names for names in spellings if names is not None and not names.is_empty]
    names = _texts(in_use[0]) if in_use else []
    columns = data.items()
    if len(names) != len(columns):
        raise UnknownForm
    pairs = zip(names, columns, strict=True)
    return [Edge(name, _column(source, column)) for name, column in pairs]


def _table(source: Source, found: Object) -> Vertex:
    properties = found.field("props").fields
    spellings = [
        properties.get("VariableNames2048"),
        properties.get("VariableNamesOriginal"),
        found.field("varnames"),
    ]
    edges = _table_columns(source, found.field("data"), spellings)
    extras = _unless_empty(properties, _TABLE_PROPERTIES)
    if not found.field("rownames").is_empty:
        extras.append(Edge("RowNames", _column(source, found.field("rownames"))))
    if extras:
        edges.append(Edge("Properties", Branch(extras)))
    return Branch(edges)


def _timetable(source: Source, found: Object) -> Vertex:
    fields = found.fields
    spellings = [fields.get("varNames2048"), fields.get("varNamesOrig"), found.field("varNames")]
    edges = _table_columns(source, found.field("data"), spellings)
    extras = [Edge("RowTimes", found.field("rowTimes"))]
    extras += _unless_empty(fields, _TIMETABLE_PROPERTIES)
    return Branch([*edges, Edge("Properties", Branch(extras))])


def _categorical(source: Source, found: Object) -> Vertex:
    """The codes count from 1 in the list of names, and 0 is undefined."""
    edges = [
        Edge("codes", found.field("codes")),
        Edge("categoryNames", _column(source, found.field("categoryNames"))),
    ]
    flags = [name for name in ("isOrdinal", "isProtected") if found.field(name).numbers().any()]
    return Branch(edges + [Edge(name, Plain(True)) for name in flags])


def _map(source: Source, found: Object) -> Vertex:
    content = found.field("serialization")
    keys = [_map_key(key) for key in content.field("keys").items()]
    items = content.field("values").items()
    if len(keys) != len(items):
        raise UnknownForm
    edges = [Edge(_map_step(key), item) for key, item in zip(keys, items, strict=True)]
    types = {
        detail: content.field(name).text()
        for detail, name in _MAP_TYPES.items()
        if content.has_field(name)
    }
    return Branch(edges, form=partial(map_form, keys, edges, types))


def _map_step(key: str | np.generic) -> str:
    return key if isinstance(key, str) else str(key).removesuffix(".0")


def _map_key(key: Value) -> str | np.generic:
    if key.tensor is None:
        return key.text()
    if key.tensor.size != 1:
        raise UnknownForm
    number: np.generic = key.numbers()[0]
    return number


def _dlarray(source: Source, found: Object) -> Vertex:
    labels = _unless_empty(found.fields, ("DimensionTypes", "ViewPermutation"))
    return Branch([Edge(None, found.field("Data")), *labels])


def _gpu_array(source: Source, found: Object) -> Vertex:
    """A `gpuArray` is saved as a cell of a version and the array."""
    if list(found.fields) != ["0", "1"]:
        raise UnknownForm
    return _same_as(found.field("1"))


_CLASSES: dict[str, Callable[[Source, Object], Vertex]] = {
    "string": _string,
    "table": _table,
    "timetable": _timetable,
    "categorical": _categorical,
    "containers.Map": _map,
    "dlarray": _dlarray,
    "gpuArray": _gpu_array,
}


# Deep Learning Toolbox's networks and layers, with each array named after its layer.
#
# A network is saved as a struct that has an array of layers, and a built-in layer as a struct of
# its settings and parameters. A parameter is a struct too, with the array under `Value`.

_NETWORK_CLASSES = ("SeriesNetwork", "DAGNetwork", "dlnetwork", "nnet.cnn.LayerGraph")
_LAYER_PACKAGE = "nnet.cnn.layer."

# The toolbox's own records, which say nothing of what a network computes.
_BOOKKEEPING = ("Version", "Name", "PrivateNumStates")
_BASE_CLASS_PREFIX = "nnet."  # A base class's private property has that class's name before it.
# What a parameter's struct holds beside its array: how it is to be initialized and trained.
_TRAINING_FIELDS = {"Version", "LearnRateFactor", "L2Factor", "Initializer", "Remember"}
# The longest row of numbers that counts as a setting, which is the padding of a 3-D layer.
_LONGEST_SETTING = 6

_CONNECTIONS = Topic(
    "left_out",
    "Left out 1 table of connections between layers, since a .tpk holds no graph",
    "Left out {count} tables of connections between layers, since a .tpk holds no graph",
)


def _network_vertex(found: Object) -> Branch:
    """A network or a layer graph, with its layers as its fields."""
    edges = []
    for name, value in _wanted_fields(found).items():
        if name == "Layers":
            edges += _named_layers(value)
        elif name == "LayerGraph":
            edges.append(Edge(None, value))
        elif name == "Connections":
            edges.append(Edge(name, Omitted(_CONNECTIONS, holds_arrays=False)))
        elif name != "SerializedQuantizationInfo" or _is_quantized(value):
            edges.append(Edge(name, _setting(value) or value))
    return Branch(edges)


def _layer_vertex(found: Object) -> Branch:
    """A layer, whose parameters and state are tensors."""
    # Any property of a custom layer may be a parameter, however small it is.
    is_built_in = found.substitute is not None
    attrs_of = describer(_toolbox_layer(found))
    edges = []
    for name, value in _wanted_fields(found).items():
        setting = _setting(value) if is_built_in and name not in ROLES else None
        array = _parameter(value)
        if setting is not None:
            edges.append(Edge(name, setting))
        elif not array.is_empty:
            edges.append(Edge(name, array, attrs=attrs_of(name)))
    return Branch([Edge("Class", Plain(found.class_name)), *edges])


def _wanted_fields(found: Object) -> dict[str, Value]:
    return {
        name: value
        for name, value in found.fields.items()
        if name not in _BOOKKEEPING
        and not name.startswith(_BASE_CLASS_PREFIX)
        and not value.is_empty
    }


def _is_quantized(record: Value) -> bool:
    """Every `dlnetwork` has this record, with a Map that is empty unless it was quantized."""
    with suppress(UnknownForm):
        return not record.field("data").only_object().field("serialization").field("keys").is_empty
    return True


def _named_layers(layers: Value) -> list[Edge]:
    """Each layer under its name or, if it has none, under its place."""
    if layers.objects is None:
        raise UnknownForm
    return [
        Edge(_layer_name(found) or str(place), _layer_vertex(found))
        for place, found in enumerate(layers.objects)
    ]


def _layer_name(found: Object) -> str:
    with suppress(UnknownForm):
        return found.field("Name").text()
    return ""


def _toolbox_layer(found: Object) -> ToolboxLayer:
    """What a layer's attributes depend on, without the form in which MATLAB saves it."""
    settings: dict[str, Any] = {}
    shapes = {}
    for name, value in _wanted_fields(found).items():
        array = _parameter(value).tensor
        if name in ROLES and array is not None and array.size:
            shapes[name] = array.shape
        elif isinstance(value.vertex, Plain):
            settings[name] = value.vertex.value
        elif (setting := _setting(value)) is not None:
            settings[name] = setting.value
    return ToolboxLayer(found.class_name.rpartition(".")[2], _layer_name(found), settings, shapes)


def _parameter(value: Value) -> Value:
    """The array in a parameter's struct. Any other value stays as it is."""
    if value.has_field("Value") and value.fields.keys() - _TRAINING_FIELDS == {"Value"}:
        return value.field("Value")
    return value


def _setting(value: Value) -> Plain | None:
    """A short row of doubles or logicals, as metadata."""
    tensor = value.tensor
    if tensor is None or tensor.dtype.name not in ("float64", "bool"):
        return None
    if tensor.shape != (1, tensor.size) or tensor.size > _LONGEST_SETTING:
        return None
    numbers = value.numbers().tolist()
    return Plain(numbers[0] if len(numbers) == 1 else numbers)
