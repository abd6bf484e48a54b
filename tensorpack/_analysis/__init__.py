"""Find out why numbers are wrong. Each tool takes any source format, and streams its tensors.

- `stats` summarizes each tensor, and finds NaN and Inf.
- `show` looks into one tensor. It takes its figures from `stats` and `histogram`, and `plot` draws.
- `diff` compares two files, and names the porting mistake that explains a difference.
- `doctor` explains a headerless dump or a damaged file, and says how to recover the tensors.

`values` has the conversions that they share, and `plain` finds a file's plain values. Each tool
returns a frozen dataclass, whose fields are also its JSON, and leaves the printing to `_cli`.
"""
