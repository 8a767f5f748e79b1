"""Turns a failure to read a log file into a message that names the file and quotes none of it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from hyperlocal_spark.errors import InputError

FAILED_READ = re.compile(r"\[FAILED_READ_FILE\.(\w+)\] Encountered error while reading file (\S+)\.\s")


def damaged(path: str) -> InputError:
    return InputError(
        f"Cannot read {path}: it is cut short, damaged or not in the format that its name says. "
        "Fetch it again, or move it out of the logs."
    )


@contextmanager
def reading_logs() -> Iterator[None]:
    """Wraps a Spark action that reads logs."""
    try:
        yield
    except Exception as error:
        failed = FAILED_READ.search(str(error))
        if not failed:
            raise
        path = re.sub("^file:(//)?", "", unquote(failed[2]))
        if failed[1] == "FILE_NOT_EXIST":
            raise InputError(f"{path} went missing while it was read. Run again once the logs are complete.") from None
        raise damaged(path) from None
