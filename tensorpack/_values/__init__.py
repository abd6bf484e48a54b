"""Python's values to the tree that a .tpk stores, and back.

    value -> to_nodes -> tree of lazy tensors -> .tpk -> tree and arrays -> to_values -> value

`to_nodes` and `to_values` handle Python's own types, and hand the rest to a module that has both
directions for one family:

- `numpy_types`, `torch_types` and `sparse` for those libraries' values,
- `objects` for named tuples, dataclasses and Namespaces,
- `matlab` for what only MATLAB has.

`bulk` converts many plain values at once, and `trial` finds values that could never be restored.
`context` has what those modules are given. They make labelled nodes with `_tpk.tree.labels`.
"""
