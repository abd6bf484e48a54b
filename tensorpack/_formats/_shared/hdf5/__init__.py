"""The groups and datasets of an HDF5 file, for the formats that are stored in one.

A damaged file can crash or hang the HDF5 library, so h5py runs only in a child process.

- `listing` runs there. It lists every object, and reads the datasets that need the library.
- `objects` turns that list into plain `Group`s and `Dataset`s, in this process, and adds them to a
  source where no format knows better.
"""
