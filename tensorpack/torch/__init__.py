"""Save and load torch tensors and models, with the names and arguments of `safetensors.torch`.

- `_files` has the calls on a dict of tensors, and `_lazy` has `safe_open`.
- `_oriented` opens a file for all of them, with an ONNX model's linear weights Out×In.
- `_model` has the calls on a model. `_slots` says where a model keeps its tensors, and `_ties`
  which of them share memory.
"""

from tensorpack.torch._files import load_file, save_file
from tensorpack.torch._lazy import safe_open
from tensorpack.torch._model import load_model, save_model

__all__ = ["load_file", "load_model", "safe_open", "save_file", "save_model"]
