"""The header and the index of a .tpk, as SPEC.md lays them out. No tensor's values are read here.

- `header` declares the header, the record and the format's limits.
- `attributes` turns attributes into bytes and back, and `frames` a compressed tensor's frame table.
- For reading, `rules` reads a file's index and applies SPEC.md's rules. `index` holds the result.
- For writing, `plan` decides where each tensor goes, and builds the header and the index.
"""
