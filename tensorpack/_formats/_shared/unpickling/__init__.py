"""What pickled values mean. This is no format: every format that holds pickles builds on it.

`_shared.pickle` gives inert records, and `describe` turns each into a node of the
one tree. It asks these modules in turn:

- `torch` knows PyTorch's tensors and modules, which can turn up in any pickle.
- `ndarrays` knows the arrays of NumPy, JAX and Python, and `numpy_dtypes` their types.
- `binary` looks inside bytes, which may be text, another pickle, or a file of `torch.save`.
- `objects` takes the rest, and leads to every part of an object whose class is unknown.

`modes` names the ways in which a part of an object can be wanted. `forms` and `array_forms` say
what the values are in a stored tree.
"""
