"""Read a source in a second process, for a library that a damaged file can crash or hang.

A format hands `read_in_child` an ordinary reading function. The child process gets the file as its
standard input, calls the function, and writes the tensors and metadata as a .tpk into a nameless
temporary file, which is its standard output. The parent reads them lazily from there.

- `parent` starts the child, and turns each way in which it can fail into an error.
- `worker` is what runs in the child.
- `messages` is what the two tell each other: a job, and a report of notes or of an error.
"""
