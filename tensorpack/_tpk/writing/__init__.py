"""Writing a .tpk.

Every file is made in the same three steps. `_layout.plan.plan_file` gives each tensor its place,
an `assemble.Assembler` writes the tensors and keeps their checksums, and `Assembler.finish` adds
the index and commits the file. The ways in differ only in when the tensors are written:

- `write` has all the tensors at hand. So do `pack` and `doctor`, through `assemble.write_tensors`.
- `incremental.Writer` gets them one at a time.
- `update` makes a new version of a file, and `carry` copies the tensors that stay as they are.
  `update_tree` keeps the file's tree true.
- `pieces` lets threads, or for `tensorpack.dask` other processes, write parts of a tensor.

With `compress=True` there is a step before those three. `compress` writes the tensors that shrink
to a temporary file, and has `deflate` do each frame.
"""
