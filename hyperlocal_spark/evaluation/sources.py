"""What each source of coordinates is worth, and why, in words."""

import polars as pl

from hyperlocal_spark.evaluation.statistics import percent
from hyperlocal_spark.inference.robust.sources import MIN_PAIRS, Verdict
from hyperlocal_spark.ingest.profile import Profile

LABELS = {0: "no label", 1: "labelled GPS", 2: "labelled IP", 3: "labelled typed"}
VERDICT, ERROR_M = pl.col("verdict"), pl.col("least_error_m")


def describe_sources(sources: pl.DataFrame, profile: Profile, min_cell: int) -> pl.DataFrame:
    """From `Grading.sources`, the largest first."""
    described = pl.concat_str(
        pl.col("geo_type").replace_strict(LABELS, return_dtype=pl.String),
        pl.when(pl.col("decimals") > 0).then(pl.format("{} decimals", "decimals")),
        pl.when(has_accuracy=1).then(pl.lit("with accuracy")),
        pl.when(has_lastfix=1).then(pl.lit("with age")),
        separator=", ",
        ignore_nulls=True,
    )
    apart = pl.when(pl.col("strangers") >= MIN_PAIRS).then(pl.lit("strangers on a network are far apart"))
    cases = [
        (VERDICT == Verdict.FOLLOWS_THE_NETWORK, "false", pl.lit("its coordinates follow the network, not the device")),
        (VERDICT == Verdict.SCATTERS, "false", pl.lit("a device's fixes jump about from one minute to the next")),
        (
            ERROR_M.is_null() & (VERDICT == Verdict.ADMITS_IT),
            "false",
            pl.lit("it says so, and nothing shows otherwise"),
        ),
        (ERROR_M.is_null(), "false", pl.lit("other apps put the same devices kilometres away")),
        (ERROR_M > 0, "coarse", pl.format("other apps put the same devices some {} m away", ERROR_M.cast(pl.Int32))),
        (pl.col("decimals").is_between(1, 2), "coarse", pl.lit("it is rounded")),
        (~pl.col("proven"), "unproven", pl.lit("too few devices have sent it to tell")),
        (pl.lit(True), "trusted", pl.coalesce(apart, pl.lit("it agrees with other fixes of the same devices"))),
    ]

    def share(part: str, whole: str) -> pl.Expr:
        return pl.when(pl.col(whole) >= min_cell).then(percent(pl.col(part), pl.col(whole)))

    shown = sources.filter(pl.col("fixes") >= min_cell).sort("fixes", "source", descending=True)
    return shown.select(
        ssp=profile.ssp_name(),
        source=described,
        fixes="fixes",
        trust=pl.coalesce(pl.when(holds).then(pl.lit(trust)) for holds, trust, _ in cases),
        reason=pl.coalesce(pl.when(holds).then(reason) for holds, _, reason in cases),
        strangers_close=share("close", "strangers"),
        witnesses_agree=share("within_200", "witnesses"),
    )
