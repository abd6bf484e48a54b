"""Protobuf's encoding, read without loading a message whole.

The protobuf library parses a message into memory, and refuses one of 2 GiB. A format that keeps its
weights in a message uses these modules to leave the weights in the file. They know no schema.

- `framing` finds where each field of a message lies.
- `message` looks fields up by their numbers.
- `repeated` finds the items of a repeated field, and decodes any range of them when it is asked to.
"""
