"""The protobuf classes of the `onnx` package, and small helpers for their instances."""

from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any, TypeAlias

from tensorpack._base.errors import refusal

Message: TypeAlias = Any  # an instance of one of those classes
Descriptor: TypeAlias = Any  # protobuf's description of a class and its fields

STANDARD_DOMAINS = ("", "ai.onnx")
_GENERATED_MODULE = "onnx.onnx_ml_pb2"


@cache
def proto_classes() -> Any:
    """The module that has ModelProto, TensorProto and the rest.

    Importing the generated module normally would first run `onnx/__init__.py`, which loads onnx's
    C++ library and ml_dtypes. That costs more memory than packing does (docs/sources/onnx.md has
    the figures). The generated module needs only protobuf, so it is loaded alone, and is kept out
    of `sys.modules` so that a later `import onnx` is not affected.
    """
    package = find_spec("onnx")
    folders = package.submodule_search_locations if package else None
    spec = PathFinder.find_spec(_GENERATED_MODULE, list(folders or ()))
    if spec is None or spec.loader is None:
        cause = f"ONNX models need the module {_GENERATED_MODULE}, which is missing"
        raise refusal("missing_extra", None, cause, "Install it with: pip install onnx")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def class_name(message: Message) -> str:
    """The name of the message's class, such as "TensorProto"."""
    return str(message.DESCRIPTOR.name)


def as_text(string: str | bytes) -> str:
    """The text of a string field, which protobuf gives as bytes where it is not UTF-8."""
    return string if isinstance(string, str) else string.decode(errors="surrogateescape")


def as_dict(entries: Message) -> dict[str, str]:
    """A repeated field of keys and values, such as `metadata_props`."""
    return {as_text(entry.key): as_text(entry.value) for entry in entries}
