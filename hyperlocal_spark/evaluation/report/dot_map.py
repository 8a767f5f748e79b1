"""A map as a grid of dots. It needs only centroids, so a country costs no more than a town."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.spatial import KDTree

from hyperlocal_spark.evaluation.report.rendering import Drawing, render
from hyperlocal_spark.geography.earth import METRES_PER_DEGREE

COLUMNS, MAX_ROWS = 110, 76
ROW_PITCH = math.sqrt(3) / 2  # Of a hexagonal grid.
REACH = 2  # A dot is on land within so many of a block group's radii.
BOUNDS = (50, 70, 80, 90)
SHADES = {
    "#c2501a": "under 50%",
    "#eba06b": "50 to 70%",
    "#a5d3cb": "70 to 80%",
    "#4fa99f": "80 to 90%",
    "#0b6b67": "90% or more",
    "#dde1e6": "too few to show",
}
Floats = NDArray[np.float64]


def draw_map(
    areas: pl.DataFrame,
    size: str,
    share: str,
    centroids: pl.DataFrame,
    bounds: Sequence[float] = BOUNDS,
    colours: Sequence[str] = tuple(SHADES),
    title: str = "A map of the share of answers that were right",
) -> Drawing | None:
    """Each block group takes the `share` of the finest of `areas` that holds it. `size` says where the traffic is.

    There is a colour for each side of the `bounds`, and a last one for block groups with no value.
    """
    if areas.is_empty():
        return None
    lengths = sorted(areas["area_id"].str.len_bytes().unique(), reverse=True)
    holders = (pl.col("geoid").str.head(length) for length in lengths)
    finest = pl.coalesce(pl.when(holder.is_in(areas["area_id"].implode())).then(holder) for holder in holders)
    shaded = centroids.with_columns(area_id=finest).join(areas.select("area_id", size, share), "area_id", "left")
    weights = shaded.select((pl.col(size) / pl.len().over("area_id")).fill_null(0)).to_series().to_numpy()
    shades = np.searchsorted(bounds, shaded[share].fill_null(0).to_numpy(), "right")
    shades[shaded[share].is_null().to_numpy()] = len(colours) - 1

    lat, lon = shaded["lat"].to_numpy(), shaded["lon"].to_numpy()
    east = (lon % 360) * math.cos(math.radians(np.average(lat, weights=weights)))  # In one piece across the Aleutians.
    points, radii = np.column_stack([east, -lat]) * METRES_PER_DEGREE, np.sqrt(shaded["area_m2"].to_numpy() / math.pi)
    low, high = _extent(points, radii, weights)
    pitch_m = max((high[0] - low[0]) / COLUMNS, (high[1] - low[1]) / (MAX_ROWS * ROW_PITCH))
    rows = math.ceil((high[1] - low[1]) / pitch_m / ROW_PITCH)
    row, column = np.divmod(np.arange((rows + 1) * COLUMNS), COLUMNS)
    dots = np.column_stack([column + 0.5 * (row % 2), row * ROW_PITCH])
    corner = np.array([(low[0] + high[0] - COLUMNS * pitch_m) / 2, low[1]])

    metres, nearest = KDTree(points).query(corner + dots * pitch_m, [*range(1, min(5, len(points)) + 1)])
    ratios = metres / np.maximum(radii[nearest], pitch_m / 2)
    owner, on_land = nearest[np.arange(len(dots)), ratios.argmin(axis=1)], ratios.min(axis=1) <= REACH
    pixels = (10 * dots + 5).round().astype(int)
    layers = {colour: pixels[on_land & (shades[owner] == shade)].tolist() for shade, colour in enumerate(colours)}
    scale_m = 10 ** math.floor(math.log10(pitch_m * COLUMNS / 4))
    frame = {"width": 10 * COLUMNS + 5, "height": pixels[:, 1].max() + 50, "title": title}
    return Drawing(render("map.svg", layers=layers, scale_m=scale_m, scale=round(10 * scale_m / pitch_m), **frame))


def _extent(points: Floats, radii: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Around most of the traffic: a few requests from Hawaii must not shrink the mainland."""
    low, high = np.quantile(points, [0.05, 0.95], axis=0, weights=weights, method="inverted_cdf")
    margin = 0.35 * (high - low)
    inside = (weights > 0) & ((points >= low - margin) & (points <= high + margin)).all(axis=1)
    reach = REACH * radii[inside, None]
    return (points[inside] - reach).min(axis=0), (points[inside] + reach).max(axis=0)
