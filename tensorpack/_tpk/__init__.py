"""SPEC.md in code.

- `layout` has the header and the index, in both directions.
- `reading` fetches, checks and decodes tensors, and `writing` places, encodes and checksums them.
- `tree` has the nested structure that a file may store around its tensors.
"""
