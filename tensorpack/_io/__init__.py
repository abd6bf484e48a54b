"""Bytes in and out. Nothing here knows what a tensor is.

Reading: `locate.open_input` turns a path, a URL or a file object into an `input.Input`, which any
thread or forked process can read at any offset. Its kinds are in `local`, `file_object` and
`remote/`. `folder` lists a folder, wherever it is. `digest` checks a download against its SHA-256.
`spool` keeps what would be slow to get twice.

Writing: every writer goes through one commit, in four steps.

1. A `target.Target` takes the call's place in line. `turns` orders this process's calls, `locks`
   keeps other processes out, and `background` runs a write on a thread.
2. An `output.Output` is filled beside the target: see `local_output` and `remote.upload`. Several
   files are staged by a `file_set.FileSet`, in a `shared_folder`. `temporary` names and removes
   all of those, and `access` gives them the old permissions. `rewrite` copies from an old version.
3. The target's checks may still refuse the new version.
4. `Target.land` switches, and only then is anything removed.

`threads` runs jobs on a small pool, and `process_local` keeps locks and connections from being
shared with a forked child.
"""
