"""The public calls, other than those of `_analysis`. Each is in the file of its name.

- `read`, `write`, `writer`, `update` and `dataset` work on a .tpk.
- `load`, `info`, `verify` and `restore` take a file of any format, and `save` a nested value.
- `pack` and `unpack` convert. `pipeline` applies the transforms that the user chose, in their fixed
  order, `structure` keeps a tree true through them, and `conversion` has the rest of what the two
  share. `layout` has the options that rearrange weights, and `into` puts weights back in a model.
- `update_tree` is what `update` does to a file with a tree.
"""
