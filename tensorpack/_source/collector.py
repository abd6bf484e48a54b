"""Keep Python's cycle collector from slowing down a long listing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the cycle collector while the body makes many objects that all stay in use.

    The collector would walk those objects again and again, and free none. That takes up to half
    of the time in which a file of many small tensors is loaded. The pause holds for the whole
    process, so the body should only compute, and not wait.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
