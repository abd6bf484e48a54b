"""Read a pickle, and say what its values mean. Nothing that it names is imported or called.

`machine` runs the opcodes, and gives the inert values of `records`. `describe` then turns each into
a vertex for the walk. It asks a `Library`, which is PyTorch's room, and then these modules:

- `ndarrays` knows the arrays of NumPy, JAX and Python. `numpy_records` reads NumPy's own records.
- `scipy_arrays` knows SciPy's sparse arrays.
- `standard` knows dates, ranges, streams and random generators, and `configs` knows OmegaConf.
- `paddle` mends what `paddle.save` does to a state dict.
- `plain` takes large containers of plain values whole, for a tree.
- `objects` takes the rest, and leads to every part of an object whose class is unknown.

`pickle.Unpickler` is not used even with `find_class` replaced: one large memo index makes it
allocate gigabytes, and it hashes keys, which on a deep or heavily shared tuple overflows the C
stack or never ends. For the same reason, code that takes these values checks a value's type before
it hashes, compares or prints it.
"""
