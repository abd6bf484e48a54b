"""A room for each format that tensorpack reads or writes.

A room is a module or a package with a format's name, and is imported only when a file needs it.
No room imports another that imports it back. CONTRIBUTING.md says how to add one.

- `table` lists the formats.
- `opening` tells a file's format, and has its room read it. `model_path` says which file a folder
  or a prefix stands for.
- `_shared` has what several rooms build on.
"""
