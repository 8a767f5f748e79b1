"""What Spark needs while it reads logs, and a message for a failure that names the file and quotes none of it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from pyspark.sql import SparkSession

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime.session import unless_set

READING = {
    # The JVM never compiles a longer method, and screening many columns in one then runs 5 times slower.
    "spark.sql.codegen.hugeMethodLimit": 8000,
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # Spark reads pandas' times in this way or not at all.
}
FAILED_READ = re.compile(r"\[FAILED_READ_FILE\.(\w+)\] Encountered error while reading file (\S+)\.\s")

# The standard's class 22 is that of data exceptions. Their messages quote the value.
BAD_VALUE = re.compile(r"\[([A-Z_.]+)\][^\[]*(?:\[[^A-Z][^\[]*)*SQLSTATE: (?:22|P0|42K0B)")


def damaged(path: str) -> InputError:
    return InputError(
        f"Cannot read {path}: it is cut short, damaged or not in the format that its name says. "
        "Fetch it again, or move it out of the logs."
    )


@contextmanager
def reading_logs(spark: SparkSession) -> Iterator[None]:
    """Wraps a Spark action that reads logs."""
    try:
        with unless_set(spark, READING):
            yield
    except Exception as error:
        failed = FAILED_READ.search(str(error))
        if not failed and (bad_value := BAD_VALUE.search(str(error))):
            raise InputError(
                f"An expression failed on a row of the logs, with {bad_value[1]}. Make it give a value for every row; "
                "one of consent should refuse where it cannot read."
            ) from None
        if not failed:
            raise
        path = re.sub("^file:(//)?", "", unquote(failed[2]))
        if failed[1] == "FILE_NOT_EXIST":
            raise InputError(f"{path} went missing while it was read. Run again once the logs are complete.") from None
        raise damaged(path) from None
