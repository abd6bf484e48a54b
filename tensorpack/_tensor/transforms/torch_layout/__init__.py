"""The state dict of the same network in torch.nn, worked out from attributes, and the way back.

There is one rule for each kind of layer, and none for a framework.

- `state_dict` sorts a file's tensors into layers, and has each converted.
- `products`, `normalizations` and `recurrent` have the rules. Each makes a list of the type in
  `conversion`, which can be undone.
- `flattening` reorders the inputs of a layer that follows a feature map.
"""
