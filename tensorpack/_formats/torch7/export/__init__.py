"""Turn a Torch7 network into an ONNX model (docs/torch7-networks.md).

The network is *traced*: each module's `forward` is followed with values that have a shape but no
elements, and that add ONNX nodes to a graph as they are used.

1. `find` chooses the network in the file, and checks that all its classes are known.
2. `trace` runs the network until `inputs` has learned what it takes, and then once for the result.
3. `classes` has a short function for each class. The function reads its settings from a `Module`,
   and computes with `ops` on the `Value`s of a `Graph`. `sizes` has the sizes that are left free.
4. `weights` gives each tensor the name that `pack` gives it, and any edited values.
5. `model` makes the graph an ONNX model.

`export` runs those steps, and `faults` has the ways in which a module can fail.
"""
