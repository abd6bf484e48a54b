"""`Tensor`, the lazy value in which every source, transform and target meets.

- `core` has the type, the ways to make one, and the ways to read one. `batches` reads many at once,
  and `feed` hands them out in turn. `chunks` and `slabs` copy one with flat memory, as bytes and as
  arrays.
- `codec` turns stored bytes into elements and back, and `allocation` finds the memory for them.
- `views` makes strided views of a tensor, and `orders` changes the order of its axes or its bytes.
  `pieces` puts a tensor together from its pieces. Each of these cuts ranges into `boxes`, and
  `tiles` makes a transposing copy fast.
- `arrays` makes a tensor of what a caller holds in memory. It is the gate that every such value
  passes: with `torch_values`, it converts a value exactly, or refuses it.
- `overlaps` finds arrays that share some of their memory.
- `layer` gives the attributes that say which layer a tensor belongs to. `axes` reads those
  that say what its axes mean, and moves the axes.
- `transforms` chooses, renames and changes tensors on their way to a target.
"""
