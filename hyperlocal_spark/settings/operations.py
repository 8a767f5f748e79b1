"""When a day is held back, and how long anything is kept."""

from datetime import date
from typing import Annotated

from pydantic import Field, PositiveInt

from hyperlocal_spark.settings.section import Section

Share = Annotated[float, Field(ge=0, le=1)]


class Gate(Section):
    enabled: bool = True
    recent_days: PositiveInt = 7  # A week, so that every weekday has its say.
    min_rows: PositiveInt = 500  # Smaller counts swing too much to judge.
    min_ssp_share: Share = 0.02  # A smaller SSP cannot spoil a day.
    min_volume_ratio: Share = 0.6  # Below a quiet weekend, above a half-empty day.
    max_volume_ratio: Annotated[float, Field(ge=1)] = 3
    min_rerun_ratio: Share = 0.99  # Of the rows of the run that it replaces. Four night hours are a few percent.
    max_drop_rise: Share = 0.2  # In the share of an SSP's rows that are dropped for one reason.
    min_fix_ratio: Share = 0.6  # Of the usual share of requests with coordinates.
    min_answer_ratio: Share = 0.6  # Of the usual share of requests answered, by their own fix or at all.
    min_lookup_ratio: Share = 0.5
    max_churn_rise: Share = 0.4  # In the share of yesterday's IPs that are in another area today.
    late_after_hours: PositiveInt = 24  # From a day's end until `status --check` expects it. The DAG waits for 20.


class Retention(Section):
    graph_days: PositiveInt = 7  # Of the graph, the locations and the daily snapshots.
    evidence_days: PositiveInt = 30  # Since an IP was last seen at a place.

    def first_kept_day(self, today: date) -> date:
        return _days_before(today, self.graph_days - 1)

    def oldest_evidence(self, today: date) -> date:
        return _days_before(today, self.evidence_days)


def _days_before(day: date, count: int) -> date:
    return date.fromordinal(max(1, day.toordinal() - count))
