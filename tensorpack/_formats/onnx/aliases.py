"""Recover the names that torch's exporters replace: `conv2.weight` for `onnx::Conv_159`.

A natural name is a prefix, such as "conv2.", and a role. The prefix comes from another parameter of
the layer that kept its real name, or else from the path of modules that the exporter recorded for
the layer's node. Stacked recurrent layers share a prefix, so their names end in "_l0", "_l1", ...
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence, Set
from typing import TypeAlias

from tensorpack._formats.onnx.layers import FoundLayer, Parameter
from tensorpack._formats.onnx.recurrent import RECURRENT_OPS

_ModulePath: TypeAlias = tuple[str, ...]  # outermost module first
_LIST_ITEM = re.compile(r"'([^']*)'")  # in the text of a Python list of names
_CALL_NUMBER = re.compile(r"_\d+$")  # the older exporter calls the second call of "fc" "fc_1"
_TOP_LEVEL_NODE = re.compile(r"/\w+")  # as the older exporter names a node outside any submodule
_LONGEST_NAME = 1000  # that is worth taking apart


def natural_names(layers: Sequence[FoundLayer], taken: Set[str]) -> dict[str, Parameter]:
    """Names for the parameters that have generated names.

    A name that is taken, or that would fit two different tensors, is given to no tensor.
    """
    claims: dict[str, list[Parameter]] = defaultdict(list)
    prefixes = _prefixes(layers)
    suffixes = _stack_suffixes(layers, prefixes)
    for found, prefix, suffix in zip(layers, prefixes, suffixes, strict=True):
        for parameter in found.parameters:
            if parameter.value.has_generated_name:
                name = _natural_name(found, prefix, parameter, taken)
                if name and name + suffix not in taken:
                    claims[name + suffix].append(parameter)
    return {
        name: claimants[0]
        for name, claimants in claims.items()
        if len({_tie(claimant) for claimant in claimants}) == 1
    }


def _natural_name(
    found: FoundLayer, prefix: str | None, parameter: Parameter, taken: Set[str]
) -> str | None:
    value = parameter.value
    name = None if prefix is None else prefix + parameter.role
    folded_from: list[str] = _LIST_ITEM.findall(value.folded_from[:_LONGEST_NAME])
    kind = found.layer.kind or ""

    if may_be_made_up(found, parameter):
        return name if name in folded_from else None

    # A weight with one source was only transposed. Any other step would have had more inputs.
    if kind == "linear" and value.name.startswith("val_") and len(folded_from) == 1:
        original = folded_from[0]
        if "." in original and original not in taken:
            return original
    return name


def may_be_made_up(found: FoundLayer, parameter: Parameter) -> bool:
    """Exporters make up ones and zeros for the parameters that a normalization lacks."""
    kind = found.layer.kind or ""
    is_normalization = kind.endswith("_norm") or found.node.op.endswith("Normalization")
    return is_normalization and parameter.value.name.startswith(("/", "val_"))


def _stack_suffixes(layers: Sequence[FoundLayer], prefixes: Sequence[str | None]) -> list[str]:
    """For each layer, "_lN" if it is number N of several recurrent layers in a module, or ""."""
    stacks: dict[str | None, dict[Hashable, int]] = defaultdict(dict)
    numbers = {}
    for index, (found, prefix) in enumerate(zip(layers, prefixes, strict=True)):
        if found.node.op in RECURRENT_OPS:
            # A second call of a layer has the first call's weight, and so gets its number.
            stack = stacks[prefix]
            numbers[index] = stack.setdefault(_tie(found.parameters[0]), len(stack))

    suffixes = [""] * len(layers)
    for index, number in numbers.items():
        if len(stacks[prefixes[index]]) > 1:
            suffixes[index] = f"_l{number}"
    return suffixes


def _tie(parameter: Parameter) -> Hashable:
    """What is equal for two parameters exactly when they are one tensor."""
    tensor = parameter.value.tensor
    return tensor.tie if tensor else None


def _prefixes(layers: Sequence[FoundLayer]) -> list[str | None]:
    """For each layer, what the names of its parameters start with, if that can be told."""
    paths = [_module_path(found) for found in layers]
    prefixes = [
        _prefix_of_real_name(found, path) for found, path in zip(layers, paths, strict=True)
    ]
    known_modules = _prefixes_of_modules(paths, prefixes)

    earlier_calls: dict[tuple[_ModulePath, Hashable], str] = {}
    for index, (found, path) in enumerate(zip(layers, paths, strict=True)):
        if prefixes[index] is None and _is_whole_recurrent_model(found):
            prefixes[index] = ""
        if prefixes[index] is not None or not path:
            continue
        # "fc_1" may be a module's real name. It is a second call of "fc" if it has fc's weight.
        weight = _tie(found.parameters[0])
        unnumbered = tuple(_CALL_NUMBER.sub("", module) for module in path)
        last_unnumbered = (*path[:-1], unnumbered[-1])
        prefix = (
            earlier_calls.get((last_unnumbered, weight))
            or earlier_calls.get((unnumbered, weight))
            or _prefix_of_path(path, known_modules)
        )
        earlier_calls[path, weight] = prefix
        prefixes[index] = prefix
    return prefixes


def _is_whole_recurrent_model(found: FoundLayer) -> bool:
    """Whether a recurrent module was exported on its own, so that it has no name."""
    node = found.node
    if node.op not in RECURRENT_OPS:
        return False
    scopes = _LIST_ITEM.findall(node.metadata("pkg.torch.onnx.name_scopes"))
    return scopes[:-1] == [""] or bool(_TOP_LEVEL_NODE.fullmatch(node.name))


def _prefixes_of_modules(
    paths: Sequence[_ModulePath], prefixes: Sequence[str | None]
) -> dict[_ModulePath, str]:
    """The true prefix of each module on the path of a layer that has a real name.

    A node's path lacks the modules that are never called, such as a ModuleDict. Real names have
    them, and so show what to call the other layers in the same module.
    """
    known: dict[_ModulePath, str] = {}
    for path, prefix in zip(paths, prefixes, strict=True):
        while path and prefix and f".{prefix}".endswith(f".{path[-1]}."):
            known.setdefault(path, prefix)
            prefix = prefix.removesuffix(f"{path[-1]}.")
            path = path[:-1]
    return known


def _prefix_of_path(path: _ModulePath, known_modules: dict[_ModulePath, str]) -> str:
    """The prefix of the innermost known module on the path, and then the rest of the path."""
    depth = len(path)
    while depth and path[:depth] not in known_modules:
        depth -= 1
    rest = "".join(f"{module}." for module in path[depth:])
    return known_modules.get(path[:depth], "") + rest


def _module_path(found: FoundLayer) -> _ModulePath:
    """The modules that a layer's node lies in, or () if the exporter does not say."""
    node = found.node
    scopes = _LIST_ITEM.findall(node.metadata("pkg.torch.onnx.name_scopes"))
    if scopes:
        # The dynamo exporter lists the modules' full names, and then the operation's name.
        if len(scopes) < 2 or found.layer.folded_batch_norm:  # folding leaves the BatchNorm's scope
            return ()
        module = scopes[-2]
        return (module,) if 0 < len(module) <= _LONGEST_NAME else ()

    # The older exporter names a node /block/block.3/block.3.0/Conv, where each numbered module
    # repeats its parent's name.
    if not node.name.startswith("/") or len(node.name) > _LONGEST_NAME:
        return ()
    path: list[str] = []
    for module in node.name.split("/")[1:-1]:
        if path and module.startswith(tuple(f"{name}." for name in _spellings(path[-1]))):
            path.pop()
        if module:
            path.append(module)
    return tuple(path)


def _spellings(module: str) -> tuple[str, str]:
    """A module's name in a path, with and without what may be the number of a call."""
    return module, _CALL_NUMBER.sub("", module)


def _prefix_of_real_name(found: FoundLayer, path: _ModulePath) -> str | None:
    """What a real name in the layer starts with, unless that name is from another module."""
    for parameter in found.parameters:
        name = parameter.value.unquantized_name
        if parameter.value.has_generated_name or not name.endswith(parameter.role):
            continue
        prefix = name.removesuffix(parameter.role)
        ends_a_word = prefix == "" or prefix.endswith((".", "_"))
        if not ends_a_word or len(prefix) > _LONGEST_NAME:
            continue
        if not path or any(f".{module}." in f".{prefix}" for module in _spellings(path[-1])):
            return prefix
    return None
