"""`save` and `restore`: a whole nested value to a .tpk, and back.

    value -> to_nodes -> tree of lazy tensors -> save -> .tpk -> restore -> to_values -> value

The tree and its table are in `tensorpack._tpk.tree`. `to_nodes` and `to_values` handle Python's
own types, and hand the rest to a module that has both directions for one family:

- `numpy_types`, `torch_types` and `sparse` for those libraries' values,
- `objects` for named tuples, dataclasses and Namespaces,
- `matlab` for what only MATLAB has.

`context` has what those modules are given. `snapshot` copies the values for a background save.
"""
