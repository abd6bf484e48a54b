"""Reading functions for the child process. They import little, so that the child starts quickly."""

import os
import sys
import time

import numpy as np

from tensorpack._base.notes import Topic
from tensorpack._tensor.arrays import from_array

ODD_TOPIC = Topic("left_out", "Left out 1 (odd): thing", "Left out {count} (odd): things")


def read_bytes(source):
    print("a library's complaint", file=sys.stderr, end="")
    source.add("bytes", from_array(np.frombuffer(source.file.head(), np.uint8)))
    source.add_metadata("process", os.getpid())
    source.add_metadata("all", source.options.all)
    for name in ("a (1): b", "line\nbreak \udcff"):
        source.report(ODD_TOPIC, name)


def refuse(source):
    raise source.error("it is odd. Very: odd", "unsupported", "Try again. Or do not.")


def stumble(source):
    raise KeyError("header")


def exhaust_memory(source):
    raise MemoryError


def crash(source):
    os._exit(139)


def hang(source):
    time.sleep(60)
