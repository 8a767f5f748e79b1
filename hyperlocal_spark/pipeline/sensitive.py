"""The warehouse's sensitive places. Once given they stay, and what was remembered of them is erased."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import shapely

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.geography.polygons import BOUNDS
from hyperlocal_spark.geography.sensitive import index_places, read_places
from hyperlocal_spark.geography.vector_files import Shapes
from hyperlocal_spark.runtime.progress import log
from hyperlocal_spark.settings import Settings
from hyperlocal_spark.warehouse import Reader, Warehouse, Writer
from hyperlocal_spark.warehouse.erasure import erase_rows, scan_kept
from hyperlocal_spark.warehouse.tables import (
    DAYS,
    IP_EVIDENCE,
    LEVELS,
    LOCATIONS,
    LOOKUP,
    SENSITIVE_PLACES,
    Table,
)


def places_in_force(warehouse: Warehouse | None, settings: Settings) -> set[bytes]:
    """As WKB: the warehouse's, and those that the settings give."""
    if warehouse is None:
        return _read(settings.geography.sensitive_places)
    return stored_places(warehouse) | _given(warehouse, settings)


def stored_places(warehouse: Reader) -> set[bytes]:
    return set(warehouse.stored(SENSITIVE_PLACES).read()["geometry"].to_pylist())


def add_places(warehouse: Warehouse, settings: Settings, writer: Writer | None = None) -> None:
    """Stores the places that the settings give. It writes, and takes the lease, only if some are new."""
    given = _given(warehouse, settings)
    if given and not given <= stored_places(warehouse):
        with nullcontext(writer) if writer else warehouse.writer() as holder:
            _store(holder, stored_places(warehouse) | given)


def load_places(paths: Sequence[str], warehouse: Warehouse, replace: bool = False) -> int:
    """Adds these files' places, or with `replace` keeps them alone. Returns how many the warehouse then has."""
    warehouse.require_existing()
    given = set[bytes]().union(*map(_read, paths))
    with warehouse.writer() as writer:
        places = given if replace else given | places_in_force(warehouse, Settings())
        _store(writer, places)
    return len(places)


def as_shapes(places: set[bytes]) -> Shapes:
    return shapely.from_wkb(sorted(places))


def _read(path: str | None) -> set[bytes]:
    return set(shapely.to_wkb(shapely.normalize(read_places(path)))) if path else set()


def _given(warehouse: Warehouse, settings: Settings) -> set[bytes]:
    if settings.geography.sensitive_places or warehouse.stored(SENSITIVE_PLACES).exists():
        return _read(settings.geography.sensitive_places)
    # A warehouse from before places were stored has only the name of their file.
    named = (record.settings.get("geography", {}).get("sensitive_places") for record in reversed(warehouse.days()))
    path = next(filter(None, named), None)
    try:
        return _read(path)
    except InputError:
        raise InputError(
            f"{warehouse.uri} was run with the sensitive places in {path}, which cannot be read now. "
            "Store them with `hyperlocal boundaries sensitive FILE --replace`."
        ) from None


def _store(writer: Writer, places: set[bytes]) -> None:
    """Erases first: if that is interrupted, the places are still new the next time."""
    warehouse, stored = writer.warehouse, writer.warehouse.stored(SENSITIVE_PLACES)
    if (new := places - stored_places(warehouse)) and warehouse.stored(DAYS).exists():
        erased = erase_rows(writer, _rows_within(writer, as_shapes(new)))
        counts = ", ".join(f"{table} {count:,}" for table, count in erased.items())
        log.info("New sensitive places: %s. Rows erased: %s.", f"{len(new):,}", counts)
    stored.create()
    stored.replace(pa.table({"geometry": sorted(places)}, SENSITIVE_PLACES.schema))


def _rows_within(writer: Writer, places: Shapes) -> dict[Table, pc.Expression]:
    """Evidence has coordinates, and says which IPs were there. Of other answers only the area is known."""
    covers = index_places(places).covers

    def within(evidence: ds.Dataset) -> pa.Table:
        rows = evidence.to_table(["ip_key", "prefix_key", "lat", "lon"])
        return rows.filter(covers(rows["lat"].to_numpy(), rows["lon"].to_numpy()))

    none = within(writer.warehouse.stored(IP_EVIDENCE).dataset([]))
    there = pa.concat_tables([none, *scan_kept(writer, IP_EVIDENCE, within)])
    was_there = pc.field("ip_key").isin(there["ip_key"].unique())
    by_key = (was_there | pc.field("ip_key").isin(there["prefix_key"].unique())) & pc.field("area_id").is_valid()
    nearby = pc.field("area_id").isin(_areas_touching(writer.warehouse, places))
    # The paper's methods, which give no confidence, keep no evidence; nor does a visit, or a prefix's other address.
    untraceable = pc.field("confidence").is_null() | pc.field("source").isin(["prefix"])
    return {
        IP_EVIDENCE: was_there & pc.field("lat").isin(there["lat"].unique()),  # Its other places stay.
        LOOKUP: by_key | (nearby & untraceable),
        LOCATIONS: by_key | (nearby & (untraceable | pc.field("seen_at").is_valid())),
    }


def _areas_touching(warehouse: Reader, places: Shapes) -> pa.Array:
    """The ids of the block groups that the places reach, and of their tracts."""
    geoids = []
    if warehouse.vintage() is not None:
        tree, boxes = shapely.STRtree(places), warehouse.block_groups_arrow(["geoid", *BOUNDS])
        near = boxes["geoid"].take(tree.query(shapely.box(*(boxes[name].to_numpy() for name in BOUNDS)))[0])
        shapes = warehouse.block_groups_arrow(["geoid", "geometry"], pc.field("geoid").isin(near.combine_chunks()))
        touching = tree.query(shapely.from_wkb(shapes["geometry"].to_numpy()), "intersects")[0]
        geoids = shapes["geoid"].take(np.unique(touching)).to_pylist()
    return pa.array({*geoids, *(geoid[: LEVELS["tract"]] for geoid in geoids)}, pa.string())
