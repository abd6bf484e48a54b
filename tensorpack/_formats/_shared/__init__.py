"""Ways of holding bytes that several formats share. None of them knows what a tensor is.

`zip` reads and writes archives, `pickle` runs a pickle into inert records, and `protobuf` finds a
message's fields without loading them. `compressed` inflates a whole file, and `child` runs a
library that may crash in another process.
"""
