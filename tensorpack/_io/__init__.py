"""Bytes in and out. Nothing here knows what a tensor is.

Reading: `locate.open_input` turns a path, a URL or a file object into an `input.Input`, which any
thread or forked process can read at any offset. Its kinds are in `local`, `file_object` and
`remote/`. `folder` lists a folder, wherever it is.

Writing: `output.Output` fills a temporary file and publishes it atomically. `temporary` names and
removes temporary files, and gives a new file the permissions of the file it replaces.
`rewrite` has the lock and the copy with which a new version of a file is made from the old.
`background` runs a write on a thread, and keeps the writes to one target in order.
`shared_folder` adds and removes the files of a distributed checkpoint, wherever its folder is.

`threads` runs jobs on a small pool, and `process_local` keeps locks and connections from being
shared with a forked child.
"""
