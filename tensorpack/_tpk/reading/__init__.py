"""Reading a .tpk.

A tensor has two forms. Its *stored* bytes lie in the file, in the record's encoding, and the block
checksums cover them. Its *decoded* bytes are its elements as SPEC.md's section 4 lays them out,
which is what a `Tensor` gives. From the file upward:

- `stored` fetches stored bytes and checks their blocks. Nothing else does either.
- `decode` turns stored bytes into decoded bytes, and checks the values. Only it knows encodings.
  It leaves each compressed frame to `planes`.
- `tpk_file.TpkFile` is the open file that the rest of the package uses.

Behind `TpkFile` are four faster ways to do one job each. They check blocks through `stored`, and
leave any tensor that they have no shortcut for to `decode`.

- `many` loads many tensors at once.
- `mapped` gives views of a memory-mapped file.
- `rows` gives the rows of a tensor in any order.
- `whole_file` verifies every byte in one pass.
"""
