"""What every other package needs, and what needs no other package.

- `errors` words what goes wrong, and `notes` what a user is told besides the result.
- `dtypes` is the table of element types, and `signatures` says what a file's first bytes show.
- `names` makes names for tensors. `arithmetic` rounds sizes, and `checksum` has CRC-32.
- `text` makes text safe to show.
"""
