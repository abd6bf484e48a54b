"""Python's values to the tree that a .tpk stores, and back.

    value -> to_nodes -> tree of lazy tensors -> .tpk -> tree and arrays -> to_values -> value

`to_nodes` and `to_values` handle Python's own types, and hand the rest to a module that has both
directions for one family:

- `numpy_types`, `torch_types`, `torch_subclasses`, `jax_types` and `sparse` for arrays,
- `dates`, `generators` (of random numbers) and `configs` (OmegaConf's),
- `objects` for named tuples, dataclasses and Namespaces, and `enums`,
- `matlab` for what only MATLAB has.

`classes` matches the caller's classes with saved names, and `like` a tree with an example value.
`bulk` converts many plain values at once, and `trial` finds values that could never be restored.
`context` has what those modules are given. They make labelled nodes with `_tpk.tree.labels`.
"""
