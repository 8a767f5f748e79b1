import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.ingest import profile
from hyperlocal_spark.ingest.opt_outs import list_opt_outs, silence
from hyperlocal_spark.ingest.screening.outcomes import Outcome

PLACEHOLDER = 9
YESTERDAY, TODAY, TOMORROW = -5, 5, 90_000_000
COLUMNS = {"ms": pl.Int32, "outcome": pl.Int8, "opted_out": pl.Boolean, "device": pl.Int64}
ROWS = [
    (TODAY, Outcome.USED, False),
    (TODAY, Outcome.BAD_IP, False),
    (TODAY, Outcome.OPT_OUT_LMT, True),
    (TODAY, Outcome.SSP_NOT_ALLOWED, True),
    (None, Outcome.NO_TIME, True),
    (YESTERDAY, Outcome.BEFORE_MIDNIGHT, False),
    (YESTERDAY, Outcome.OTHER_DAY, True),
    (TOMORROW, Outcome.OTHER_DAY, True),
]


@given(st.lists(st.tuples(st.sampled_from(ROWS), st.sampled_from([None, 1, 2, PLACEHOLDER])), min_size=1, max_size=20))
def test_a_refusal_silences_its_devices_usable_rows_and_no_others(drawn):
    rows = [(*row, device) for row, device in drawn]

    def expected(outcome, device):
        refusals = {ms for ms, _, opted_out, other in rows if opted_out and other == device and device in (1, 2)}
        if outcome == Outcome.USED and refusals & {TODAY, None}:
            return Outcome.OPT_OUT_DEVICE
        return Outcome.OTHER_DAY if outcome == Outcome.BEFORE_MIDNIGHT and refusals - {TOMORROW} else outcome

    table = pl.DataFrame(rows, COLUMNS, orient="row")
    silenced = silence(table, list_opt_outs(table), [PLACEHOLDER])
    assert silenced["outcome"].to_list() == [expected(outcome, device) for _, outcome, _, device in rows]


@given(st.lists(st.integers(1, 5), min_size=150, max_size=150), st.integers(2, 4))
def test_pooling_ssps_loses_no_row_and_does_not_depend_on_the_buckets(sizes, buckets):
    tallies = pl.DataFrame({"ssp": map(str, range(len(sizes))), "requests": sizes}).with_columns(
        outcome=pl.when(pl.col("ssp") == "0").then(Outcome.USED).otherwise(Outcome.BAD_IP), has_id=True, version=4
    )
    at_once = profile.pool_tallies(tallies).sort("ssp")
    in_parts = pl.concat(profile.pool_tallies(part) for part in tallies.iter_slices(140 // buckets * 2))
    assert at_once.equals(profile.pool_tallies(in_parts).sort("ssp"))
    assert (at_once["requests"].sum(), len(at_once), "0" in at_once["ssp"]) == (sum(sizes), 102, True)
