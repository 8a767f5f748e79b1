"""Enriched requests, counted by area or by attribute. A cell of few requests could be one household, and is hidden."""

import polars as pl

from hyperlocal_spark.evaluation.report.dot_map import draw_map
from hyperlocal_spark.evaluation.report.rendering import Drawing
from hyperlocal_spark.warehouse import Reader

MIN_REQUESTS = 50  # A household sends a few dozen a day, and enriched rows name no device to count.
BLUES = ("#c6dbef", "#9ecae1", "#6baed6", "#3182bd", "#08519c", "#dde1e6")  # The last is for hidden cells.


def count_requests(enriched: pl.LazyFrame, by: str | pl.Expr, min_requests: int = MIN_REQUESTS) -> pl.DataFrame:
    """`requests` and their mean `confidence` for each value of `by`, largest first, without nulls or small cells."""
    cells = enriched.group_by(by).agg(pl.mean("confidence").round(3), requests=pl.len()).collect()
    shown = cells.filter(pl.nth(0).is_not_null(), pl.col("requests") >= min_requests)
    return shown.sort("requests", pl.nth(0), descending=[True, False])


def draw_requests(by_block_group: pl.DataFrame, warehouse: Reader) -> Drawing | None:
    """Each fifth of the block groups is darker than the one with fewer requests. Hidden ones are grey."""
    centroids = pl.DataFrame(warehouse.block_groups_arrow(["geoid", "lat", "lon", "area_m2"]))
    areas = by_block_group.select(area_id="geoid", size="requests", shade="requests")
    fifths = [areas["shade"].quantile(fifth / 5) or 0 for fifth in range(1, 5)]
    return draw_map(areas, "size", "shade", centroids, fifths, BLUES, "A map of requests by block group")
