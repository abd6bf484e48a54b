"""What `pack` can do to tensors on their way from a source to a target.

Each transform takes lazy tensors and gives lazy tensors, so it reads nothing itself.

- `names` chooses and renames tensors, and knows their ties and aliases.
- `merge` lays new tensors over old ones.
- `cast`, `dequantize` and `ungroup` change values. `gguf_blocks` dequantizes GGUF's types.
- `torch_layout` gives layers the names and axes of torch.nn. `orientation` does the part of that
  which PyTorch's files get unasked.
- `quantized` tells which tensors are quantized, and which are their scales.

`_api.pipeline` applies them in order.
"""
