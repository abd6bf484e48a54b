"""Zip archives, as PyTorch, NumPy and Keras use them.

`directory` finds the zips in a file and lists their entries. `archive` opens each zip as an
`Archive` of `member`s, whose bytes are checked as they are read. `write` makes a new zip.
`member_input` lets another format's reader take a member for a file.

Python's `zipfile` does the listing and the writing. Its reader is not used, since it has no random
access, checks a CRC only at a member's end, and lets one thread read at a time.
"""
