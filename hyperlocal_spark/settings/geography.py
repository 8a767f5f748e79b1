"""How a position becomes a block group."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from hyperlocal_spark.settings.section import Section

UNSTATED = "unstated"  # How the vintage of boundaries that state none begins.


class Geography(Section):
    assign: Literal["polygon", "centroid"] = "polygon"
    nearest_centroids: PositiveInt = 5  # The paper's k.
    max_centroid_ratio: PositiveFloat = 2  # The paper's t: distance over the block group's radius.
    sensitive_places: str | None = None  # Polygons whose fixes are never used. The warehouse keeps them.
