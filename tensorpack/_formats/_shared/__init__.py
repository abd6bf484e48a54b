"""What several formats build on. Nothing here imports a format.

- `zip`, `zip_member`, `protobuf`, `unpickling` and `hdf5` take apart what formats are wrapped in.
- `child` runs a library that may crash in another process.
- `numpy_arrays` and `sparse` make tensors of those libraries' arrays.
- `stored_nodes` flattens a stored tree.
- `outline` has the records that `info --layers` prints.
- `fitting` fits tensors to a target of `unpack`.
- `edits` finds the tensors that `unpack --into` changes, and `patching` replaces them in a copy.
"""
