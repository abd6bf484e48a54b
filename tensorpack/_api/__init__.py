"""The public calls that take a file of any format.

- `listing` (`info`) and `load` give what a file holds.
- `verify` checks a .tpk, or the folder of a distributed checkpoint.
- `pack` writes it as a .tpk, and `unpack` in another tool's format.
- `trees` has what `--tree` adds to those two, and `outline` is `info --tree`.
- `added` merges the sources of `pack --add`.
- `network` is the part of `unpack` that makes a Torch7 network an ONNX model.
- `pipeline` applies the transforms that the user chose, in their fixed order.
- `report` has the summary of a conversion, and `overwrite` the check before a file is replaced.
"""
