"""Finds all of a UTC day when the logs' folders follow another."""

from collections.abc import Callable

from hyperlocal_spark.ingest.device_days import DeviceDays
from hyperlocal_spark.ingest.logs import LogFiles, find_logs
from hyperlocal_spark.ingest.requests import Requests
from hyperlocal_spark.runtime.progress import log


def read_whole_day[Read: (Requests, DeviceDays)](logs: LogFiles, read: Callable[[LogFiles], Read]) -> Read:
    """A folder that holds part of an adjacent day has left part of its own in another, which is then read too."""
    first = read(logs)
    spilt = first.profile.tallies["spilt"].sum()
    is_whole = logs.settings.logs.neighbouring_days or all(source.is_cut_by_time for source in logs.sources)
    if is_whole or not spilt or not isinstance(logs.given, str | None):
        return first
    if first.profile.spills and (wider := with_neighbours(logs)).estimated_rows > logs.estimated_rows:
        log.info("The folders do not follow the UTC day, so those of the days before and after are read too.")
        return read(wider)
    log.warning(
        "%s rows are of the day before or after. If other folders likewise hold rows of %s, those are missed: "
        "to read them, put {date} in the path of the logs and set logs.neighbouring_days = true.",
        f"{spilt:,}",
        logs.day,
    )
    return first


def with_neighbours(logs: LogFiles) -> LogFiles:
    """The same logs, and the folders of the days before and after."""
    settings = logs.settings
    wider = settings.model_copy(update={"logs": settings.logs.model_copy(update={"neighbouring_days": True})})
    return find_logs(logs.batches[0].rows.sparkSession, logs.given, logs.day, wider)
