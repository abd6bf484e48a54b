"""The places where a model keeps its tensors, and which of them may be filled directly."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Slot:
    """A parameter or a buffer, as it was before the load."""

    module: "torch.nn.Module"
    attribute: str
    tensor: "torch.Tensor"
    # Whether `load_state_dict` would do no more than copy or assign it.
    is_direct: bool

    def put(self, tensor: "torch.Tensor") -> None:
        setattr(self.module, self.attribute, tensor)

    def fitted(self, tensor: "torch.Tensor") -> "torch.Tensor":
        """A tensor as a parameter, if this is one."""
        import torch

        if isinstance(self.tensor, torch.nn.Parameter):
            return torch.nn.Parameter(tensor, self.tensor.requires_grad)
        return tensor


class Slots:
    """A model's slots, by their dotted names."""

    def __init__(self, model: "torch.nn.Module") -> None:
        import torch

        self.by_name: dict[str, Slot] = {}
        # For each module, whether it and all that hold it load in torch's usual way.
        self._is_usual = {"": type(model).load_state_dict is torch.nn.Module.load_state_dict}
        for prefix, module in model.named_modules(remove_duplicate=False):
            is_usual = self._is_usual[prefix.rpartition(".")[0]] and _loads_as_usual(module)
            self._is_usual[prefix] = is_usual
            for attribute, tensor in (*module._parameters.items(), *module._buffers.items()):
                if tensor is None:
                    continue
                is_skipped = attribute in module._non_persistent_buffers_set
                is_direct = (is_usual or is_skipped) and is_plain(tensor)
                name = f"{prefix}.{attribute}" if prefix else attribute
                self.by_name[name] = Slot(module, attribute, tensor, is_direct)

    def may_be_used(self, name: str) -> bool:
        """Whether `load_state_dict` may look at the value under this name."""
        if name in self.by_name or name.endswith("_extra_state"):
            return True
        while name not in self._is_usual:
            name = name.rpartition(".")[0]
        return not self._is_usual[name]


def _loads_as_usual(module: "torch.nn.Module") -> bool:
    import torch

    has_hooks = module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks
    own_loader = getattr(module._load_from_state_dict, "__func__", None)
    return not has_hooks and own_loader is torch.nn.Module._load_from_state_dict


def is_plain(value: object) -> bool:
    """Whether a value is a dense tensor or parameter, and of no subclass."""
    import torch

    if not isinstance(value, torch.Tensor) or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return value.layout == torch.strided and not value.is_quantized and not value.is_nested
