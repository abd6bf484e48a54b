"""The options `layout` and `flatten`, which say how weights are arranged outside their home."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._tensor.core import Shape, Tensors

if TYPE_CHECKING:
    from tensorpack._tensor.transforms.torch_layout.state_dict import StateDict

PYTORCH_FORMATS = ("pytorch", "pt2", "safetensors")  # whose users expect nn.Linear's orientation


@dataclass(frozen=True)
class Layout:
    """A `name` of None is `unpack`'s default, which depends on the formats."""

    name: Literal["stored", "torch"] | None
    feature_maps: Mapping[str, Shape] = field(default_factory=dict)
    turns_aliases: bool = False  # whether linear weights under PyTorch's names become Out×In

    def state_dict(
        self, file: str, tensors: Tensors, unusable: Mapping[str, TensorPackError]
    ) -> "StateDict":
        """The tensors in torch's layout. The `unusable` stay as they are, with their refusals."""
        from tensorpack._tensor.transforms.torch_layout.state_dict import to_state_dict

        usable = {name: tensor for name, tensor in tensors.items() if name not in unusable}
        result = to_state_dict(file, usable, self.feature_maps)
        for name in tensors.keys() & unusable.keys():
            result.tensors[name] = tensors[name]
            result.refusals[name] = unusable[name]
        return result


STORED = Layout("stored")


def checked_layout(file: str, name: Any, flatten: Any) -> Layout:
    if name not in ("stored", "torch", None):
        raise refusal("bad_argument", file, f"layout is {name!r}", "Use 'stored' or 'torch'.")
    if not flatten:
        return Layout(name)
    if name != "torch":
        cause = "--flatten applies only to the layout torch"
        raise refusal("bad_argument", file, cause, "Add --layout torch, or drop --flatten.")

    from tensorpack._tensor.transforms.torch_layout.flattening import checked_maps

    return Layout(name, checked_maps(file, flatten))
