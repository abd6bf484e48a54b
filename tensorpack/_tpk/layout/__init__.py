"""The header and the index of a .tpk, as SPEC.md lays them out. No tensor's values are read here.

For both directions:

- `header` declares the header, the record and the format's limits.
- `attributes` turns attributes into bytes and back.
- `frames` does the same for the table that says where a compressed tensor's frames lie.

For reading:

- `rules.read_index` reads a file's index, and applies SPEC.md's rules for opening to it. The rules
  on where tensors lie are in `placement`.
- `index` holds the result, and `names` finds a tensor in it.
- `faults` words the three ways in which a file can be unreadable.

For writing:

- `plan` decides where each tensor goes, and builds the header and the index.
"""
