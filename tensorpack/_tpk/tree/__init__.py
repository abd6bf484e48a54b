"""The tree that a .tpk stores: the nested structure around its tensors (SPEC.md, "Trees").

- `nodes` has the node that a stored tree is made of, and the labels that refine its kind.
- `naming` gives the lazy tensors in a tree their dotted names.
- `edit` keeps a tree true while its tensors change, and `grow` gives new tensors their places.
- `encode` turns a tree into its table, and `decode` checks a table and turns it back.

`tensorpack._values` turns Python's values into such nodes, and back.
"""
