"""Progress goes to the `hyperlocal` logger, which the command sends to standard error."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("hyperlocal")
_seconds: ContextVar[dict[str, float]] = ContextVar("seconds")


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Announces a stage of long work, and times it."""
    log.info("%s ...", name)
    start = time.perf_counter()
    yield
    _seconds.get({})[name] = round(time.perf_counter() - start, 2)


@contextmanager
def timing_stages() -> Iterator[dict[str, float]]:
    """The seconds of each stage that has ended inside the block."""
    token = _seconds.set({})
    try:
        yield _seconds.get()
    finally:
        _seconds.reset(token)
