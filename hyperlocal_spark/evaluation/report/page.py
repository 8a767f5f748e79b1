"""An evaluation -> report.html."""

import polars as pl

from hyperlocal_spark import __version__
from hyperlocal_spark.evaluation.experiments import Evaluation
from hyperlocal_spark.evaluation.report import charts
from hyperlocal_spark.evaluation.report.dot_map import SHADES, draw_map
from hyperlocal_spark.evaluation.report.rendering import render
from hyperlocal_spark.evaluation.trials import COMBINED, LOOKUP, ROBUST, URBAN_KM2
from hyperlocal_spark.settings import Settings

METHODS = {
    "robust": ("Hyperlocal", "the robust method"),
    "lookup": ("Next-day lookup", "as a bidder would"),
    "nearest-fix": ("Nearest fix", "of the same device"),
    "prefix-majority": ("Prefix majority", "its network's usual area"),
    "paper-min-iat": ("Paper, min-IAT", "the 2013 method"),
    "paper-num-moves": ("Paper, num-moves", "with its other weight"),
    "incumbent": ("Your GeoIP database", "in use today"),
    "robust-else-incumbent": ("Hyperlocal, else your database", "the two together"),
}
FATES = {
    "Used": "^used$",
    "Opted out, or no consent": "^(opt_out_|unreadable_|no_consent|forgotten)",
    "Of another day": "^other_day$",
    "No usable IP": "_ip$",
    "Unreadable": "^(too_long|malformed|no_time)$",
    "Outside the US": "^outside_us$",
    "Other": "",
}
FIRST_INVENTED_STATE = "90"  # No real state has a code this high; the demo's town does.


def render_page(evaluation: Evaluation, centroids: pl.DataFrame, settings: Settings) -> str:
    tables, threshold = evaluation.tables, settings.robust.min_confidence
    comparison = tables["comparison"]
    overall = comparison.filter(breakdown="all").sort("hit_rate", descending=True, nulls_last=True, maintain_order=True)
    rivals = overall.filter(~pl.col("method").is_in([ROBUST, LOOKUP, COMBINED]), pl.col("hit_rate").is_not_null())
    has_sweeps = "figure12" in tables
    return render(
        "report.html",
        evaluation=evaluation,
        settings=settings,
        version=__version__,
        simulated=(centroids["geoid"] >= FIRST_INVENTED_STATE).all(),
        tables={name: table.to_dicts() for name, table in tables.items()},
        methods=METHODS,
        estimates=tables["estimate"].rows_by_key("method", named=True, unique=True),
        overall=overall.rows_by_key("method", named=True, include_key=True, unique=True),
        rival=next((rivals.filter(method="incumbent").vstack(rivals)).iter_rows(named=True), None),
        groups=comparison.sort("requests", descending=True, maintain_order=True).to_dicts(),
        urban_km2=URBAN_KM2,
        trade_off=charts.draw_trade_off(tables["precision_coverage"], threshold),
        calibration=charts.draw_calibration(tables["calibration"]),
        sweeps=charts.draw_sweeps(tables) if has_sweeps else {},
        shades=SHADES,
        map=draw_map(tables["areas"], "devices", "precision", centroids),
        paper_map=draw_map(tables["figure12"], "predictions", "accuracy", centroids) if has_sweeps else None,
        trusts=dict(tables["sources"].group_by("trust").agg(pl.sum("fixes")).sort("fixes", descending=True).rows()),
        fates=_fates(tables["funnel"]),
    )


def _fates(funnel: pl.DataFrame) -> dict[str, int]:
    fate = pl.coalesce(
        pl.when(pl.col("outcome").str.contains(outcomes)).then(pl.lit(name)) for name, outcomes in FATES.items()
    )
    return dict(funnel.group_by(fate=fate).agg(pl.sum("requests")).sort("requests", "fate", descending=True).rows())
