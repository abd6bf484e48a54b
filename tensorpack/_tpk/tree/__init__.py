"""The tree that a .tpk stores: the nested structure around its tensors (SPEC.md, "Trees").

- `nodes` has the node that a tree is made of, and `labels` a builder for each of SPEC.md's labels.
- `naming` gives the lazy tensors in a tree their dotted names.
- `edit` keeps a tree true while its tensors change.
- `draft` finds and changes values by their paths. `assign` does that for `update`, and `rekey` for
  the options that rename.
- `choose` takes the part of a tree that some paths lead to.
- `table` turns a tree into bytes and back. `columns` holds such bytes as arrays, and `rules` checks
  them.
"""
