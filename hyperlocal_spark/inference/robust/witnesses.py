"""How far each class of fix lies from a witness: a live fix of another app, at the same place."""

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT, LON, distance_m
from hyperlocal_spark.inference.robust.fixes import COARSE_M, Crowd, class_of_fix
from hyperlocal_spark.inference.robust.sources import MAY_BE_TRUE, MIN_PAIRS, Verdict
from hyperlocal_spark.ingest.requests import MS

SAME_MOMENT_MS = 300_000  # Off Wi-Fi, a witness must be of the same device and this near in time.
MAX_WITNESSES = 4  # Of one address or device.
# The error of a class that has half its fixes within each distance of a witness. One beyond the last is false.
ERRORS_M = {COARSE_M: 0, 500: 330, 1200: 800, 3000: 2000}
BANDS = {f"within_{metres}": metres for metres in ERRORS_M}
AGREEMENT = ("witnesses", *BANDS)
# Until witnesses say otherwise, and with the weight of a few of them.
ASSUMED_M = {Crowd.NONE: COARSE_M, Crowd.FEW: 1200, Crowd.MANY: 3000, Crowd.FALSE: 10_000}
ASSUMED_OF_ROUNDED_M = 1200  # What looks rounded may be snapped to a far wider grid.
ASSUMED_WITNESSES = 4


def beside_witnesses(fixes: pl.DataFrame, witnesses: pl.DataFrame) -> pl.DataFrame:
    """The fixes that another app's witness should lie close to, with the distance `off_m` to the nearest in time."""
    fixes = fixes.remove("anonymous").with_row_index("row")
    on_wifi = pl.col("cellular").eq_missing(False) & ~pl.col("truncated")
    told = witnesses.remove("anonymous").sort("start", "device", "code")
    columns = pl.col("device", "app_id", "start", "lat", "lon").name.prefix("witness_")
    gap_ms = (MS - pl.col("witness_start")).abs()

    def beside(key: str, asked: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
        few = known.group_by(key).head(MAX_WITNESSES).select(key, columns)
        return asked.select("row", "device", "ip_key", "app_id", "ms", "lat", "lon").join(few, key)

    # An address whose own witnesses disagree is not of one place.
    span_m = distance_m(LAT.min(), LON.min(), LAT.max(), LON.max()).over("ip_key")
    at_home = beside("ip_key", fixes.filter(on_wifi), told.filter(on_wifi).filter(span_m <= COARSE_M))
    at_once = beside("device", fixes, told).filter(gap_ms <= SAME_MOMENT_MS)
    pairs = pl.concat([at_home, at_once]).filter(pl.col("app_id") != pl.col("witness_app_id"))
    off_m = distance_m(LAT, LON, pl.col("witness_lat"), pl.col("witness_lon"))
    nearest = pairs.select("row", gap_ms=gap_ms, off_m=off_m).sort("gap_ms", "off_m").unique("row", keep="first")
    return fixes.join(nearest.drop("gap_ms"), "row")


def count_agreement(witnessed: pl.DataFrame) -> pl.DataFrame:
    """Each `fix_class`'s AGREEMENT, with one fix from each device."""
    once = witnessed.sort("ms", "off_m").unique(["fix_class", "device"], keep="first")
    within = {band: (pl.col("off_m") <= metres).sum() for band, metres in BANDS.items()}
    return once.group_by("fix_class").agg(witnesses=pl.len(), **within)


def measure_errors(judged: pl.DataFrame, agreement: pl.DataFrame) -> pl.DataFrame:
    """Each class of the sources that may be true, with its `least_error_m`, or null if it is false."""
    assumed = pl.DataFrame({"crowd": list(ASSUMED_M), "assumed_m": ASSUMED_M.values()})
    classes = judged.filter(MAY_BE_TRUE).join(assumed, how="cross")
    classes = classes.with_columns(class_of_fix(pl.col("source"), pl.col("crowd"))).join(agreement, "fix_class", "left")

    assumed_m = pl.max_horizontal("assumed_m", pl.when(pl.col("decimals") == 3).then(ASSUMED_OF_ROUNDED_M))

    def holds_half(band: str) -> pl.Expr:
        is_assumed = (pl.col("verdict") != Verdict.ADMITS_IT) & (assumed_m <= BANDS[band])
        return 2 * (pl.col(band) + ASSUMED_WITNESSES * is_assumed) > pl.col("witnesses") + ASSUMED_WITNESSES

    least = pl.coalesce(pl.when(holds_half(band)).then(ERRORS_M[metres]) for band, metres in BANDS.items())
    # Witnesses can prove a source that has had no chance to meet strangers.
    proven = (pl.col("verdict") == Verdict.PROVEN) | (pl.col("witnesses") >= MIN_PAIRS)
    counted = classes.with_columns(pl.col(AGREEMENT).fill_null(0))
    return counted.with_columns(least_error_m=least.cast(pl.Float64), proven=proven)
