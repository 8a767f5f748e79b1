"""How the work is divided. No answer depends on it."""

from pydantic import PositiveInt

from hyperlocal_spark.settings.section import Section


class Runtime(Section):
    buckets: PositiveInt | None = None  # By default, from the day's rows and its history's.
