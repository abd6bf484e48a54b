"""Writing a .tpk.

Every file is made in the same three steps. `layout.plan.plan_file` gives each tensor its place, an
`assemble.Assembler` writes the tensors and keeps their checksums, and `Assembler.finish` adds the
index and commits the file.

Some bytes are ready before the plan is, and have an `EncodedRange`. `compress` writes the tensors
that shrink to a temporary file, and `carry` copies those that `update` leaves as they are.
"""
