"""What the warehouse knows of one IP, in plain words. It names keys and block groups, never a point or a device."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import reduce
from operator import or_
from typing import Any

import polars as pl
import pyarrow.compute as pc
import shapely

from hyperlocal_spark.geography.polygons import BOUNDS, covering_pairs
from hyperlocal_spark.inference.robust.evidence import faded
from hyperlocal_spark.runtime.indexing import positions_in
from hyperlocal_spark.settings.method import Inference, Robust
from hyperlocal_spark.warehouse import DayRecord, Warehouse
from hyperlocal_spark.warehouse.tables import EDGES, IP_EVIDENCE, LOCATIONS, LOOKUP, NODES, Table

MAX_LISTED = 5
REASONS = {
    "truncated": "the SSP cut the address to its network, which many households share",
    "listed_as_shared": "graph.shared_networks lists it as a relay's or a VPN's",
    "declared_cellular": "its requests, the connection-type database or an earlier day say so",
    "cellular_neighbours": "most addresses of its prefix are cellular, and nothing shows that it is not",
    "one_device_far_apart": "one device used it in places far apart",
    "devices_far_apart": "different devices used it in places far apart, as with a VPN or a gateway",
    "shared_before": "it was shared on an earlier day, and has not been seen in just one place since",
    "no_sign_of_moving": "nothing calls it cellular, and no trusted fixes show it in places far apart",
}
FLAWS = {
    "false_fixes": "not from the device (an IP database's guess, typed in or invented)",
    "coarse_fixes": "too coarse to name a block group",
    "stale_fixes": "perhaps stale or approximate, or from an unproven source",
    "too_fast_fixes": "impossibly far from the device's other fixes",
}
SOURCES = {
    "fix": "from its requests' own fixes",
    "observed": "from fixes seen on it",
    "remembered": "from fixes seen on it on earlier days",
    "inferred": "from its neighbours in the graph",
    "prefix": "from the addresses of its prefix",
}
Section = tuple[str, list[str]]


@dataclass(frozen=True)
class Explainer:
    warehouse: Warehouse
    record: DayRecord
    ip_key: int
    prefix_key: int | None

    def sections(self) -> Iterator[Section]:
        nodes = self._read(NODES, ip_key=[self.ip_key])
        locations = self._read(LOCATIONS, ip_key=[self.ip_key])
        yield from self._robust(locations) if self.record.method == "robust" else self._paper(nodes, locations)
        if len(nodes.filter(kind="fixed")) and (neighbours := self._neighbours()):
            yield "Neighbours", neighbours
        yield "For bidders", [self._lookup(self.record.day)]
        earlier = self.warehouse.latest_before(self.record.day)
        if earlier is None or earlier.pruned:
            yield "Previously", ["The warehouse keeps no earlier day."]
        else:
            yield "Previously", [f"After {earlier.day}: {self._lookup(earlier.day)}"]

    def _robust(self, locations: pl.DataFrame) -> Iterator[Section]:
        evidence = self._read(IP_EVIDENCE, ip_key=[self.ip_key])
        if evidence.is_empty():
            yield "Answer", [self._unseen("and nothing is remembered of it")]
            return
        about = evidence.row(0, named=True)
        yield "Type", [f"{about['kind'].capitalize()}, because {REASONS[about['reason']]}."]
        if about["requests"] is None:
            yield (
                "Answer",
                [f"None that day: it sent no usable request. It was last seen on {evidence['last_seen'].max()!s}."],
            )
        else:
            yield "Answer", [self._robust_answer(about["kind"], locations)]
            yield "Requests", [f"{about['requests']:,} that day, {about['good_fixes']:,} with a trusted fix."]
            discounted = [f"{_some(about[flaw], 'fix', 'fixes')}: {why}" for flaw, why in FLAWS.items() if about[flaw]]
            yield "Discounted", discounted or ["Nothing."]
        if about["kind"] != "cellular":
            yield "Evidence", self._places(evidence.drop_nulls("lat"))

    def _robust_answer(self, kind: str, locations: pl.DataFrame) -> str:
        if kind != "fixed":
            return _by_node(f"A {kind} IP has no one place, so each visit is placed by itself.", "visit", locations)
        own = locations.filter(node_id=self.ip_key)
        if own.is_empty():
            return "None: it has no fix, no located neighbour and no located address in its prefix."
        if own["area_id"][0] is None:
            threshold = self.record.settings["robust"]["min_confidence"]
            return f"None: it seems to be outside the boundaries, or no area's confidence reaches {threshold}."
        return _as_answer(own.row(0, named=True))

    def _places(self, evidence: pl.DataFrame) -> list[str]:
        if evidence.is_empty():
            return ["No place of its own."]
        half_life_days = Robust(**self.record.settings["robust"]).half_life_days
        places = evidence.with_columns(weight=faded(self.record.day, half_life_days)).sort("weight", descending=True)
        return [
            f"{f'Block group {geoid}' if geoid else 'Outside the boundaries'}: weight {place['weight']:.2f} "
            f"({place['weight'] / places['weight'].sum():.0%}), {'observed' if place['observed'] else 'inferred'} on "
            f"{_some(place['days_seen'], 'day')}, last on {place['last_seen']}"
            for place, geoid in zip(places.iter_rows(named=True), self._geoids(places), strict=True)
        ]

    def _paper(self, nodes: pl.DataFrame, locations: pl.DataFrame) -> Iterator[Section]:
        radius = f"{self.record.settings['graph']['radius_m']:g} m"
        if nodes.is_empty():
            yield (
                "Answer",
                [self._unseen("that has a device id, or else it is mobile and no device moved to or from it")],
            )
            return
        if nodes["kind"][0] == "mobile":
            yield (
                "Type",
                [f"Mobile, because it was declared cellular, or a fix lay over {radius} from its fixes' mean."],
            )
            moments = (
                f"It is a node for each moment: {len(nodes):,} are in the graph, {nodes['known'].sum():,} with a fix."
            )
            yield "Answer", [_by_node(moments, "other", locations)]
        else:
            yield (
                "Type",
                [f"Fixed, because nothing calls it cellular, and no fix lay over {radius} from its fixes' mean."],
            )
            yield "Answer", [self._paper_answer(locations)]
        yield "Discounted", ["Nothing: the paper's method believes every fix."]

    def _paper_answer(self, locations: pl.DataFrame) -> str:
        if len(locations):
            answer = locations.row(0, named=True)
            return (
                _as_answer(answer)
                if answer["area_id"]
                else f"None: its {answer['source']} position is in no block group."
            )
        if self._edges()["known"].any():
            minutes = Inference(**self.record.settings["inference"]).lone_neighbour_max_iat_s / 60
            return f"None: it has no fix, and its one located neighbour is over {minutes:g} minutes away."
        return "None: it has no fix and no located neighbour."

    def _neighbours(self) -> list[str]:
        edges = self._edges()
        if edges.is_empty():
            return []
        # The robust method learns its weights; they fall with the IAT too, but no table holds them.
        weight = pl.col("num_moves") if self.record.method == "paper-num-moves" else 1 / pl.col("min_iat")
        known = (
            edges.filter("known").with_columns(share=weight / weight.sum()).sort("share", "node_id", descending=True)
        )
        listed = known.head(MAX_LISTED)
        areas = self._read(LOCATIONS, node_id=listed["node_id"].to_list()).select("node_id", "geoid")
        lines = [f"{len(edges):,} in the graph, {len(known):,} of them with a known place."]
        for edge in listed.join(areas, "node_id", "left", maintain_order="left").iter_rows(named=True):
            node = f"Fixed IP {edge['node_id']}" if edge["kind"] == "fixed" else f"A {edge['kind']} IP"
            area = f" in block group {edge['geoid']}" if edge["geoid"] else ""
            share = "" if self.record.method == "robust" else f", {edge['share']:.0%} of the weight"
            lines.append(
                f"{node}{area}: {_some(edge['num_moves'], 'move')}, shortest gap {edge['min_iat']:,.0f} s{share}"
            )
        return lines

    def _edges(self) -> pl.DataFrame:
        """Each with its other end's `node_id`, `kind` and whether that is `known`."""
        # The robust method's edges point at the node that asks; the paper's have no direction.
        ends = ["dst"] if self.record.method == "robust" else ["src", "dst"]
        other = pl.when(pl.col("dst") == self.ip_key).then("src").otherwise("dst")
        edges = self._read(EDGES, None, **{end: [self.ip_key] for end in ends}).with_columns(node_id=other)
        return edges.join(self._read(NODES, node_id=edges["node_id"].to_list()), "node_id")

    def _lookup(self, day: date) -> str:
        """As a bidder would: the address, then its prefix."""
        keys = [key for key in (self.ip_key, self.prefix_key) if key is not None]
        rows = self._read(LOOKUP, day, ip_key=keys)
        (found,) = positions_in(rows["ip_key"], *(pl.Series([key]) for key in keys))
        if found is None:
            return "The lookup has no row for it" + (" or its prefix." if self.prefix_key else ".")
        row = rows.row(found, named=True)
        whose = "" if row["ip_key"] == self.ip_key else "By its prefix's row: "
        if row["area_id"]:
            return f"{whose}{_as_answer(row)} Expires on {row['expires']}."
        why = "its evidence is too weak" if row["source"] in SOURCES else f"a {row['source']} IP has no one place"
        return f"{whose}No area, since {why}."

    def _unseen(self, detail: str) -> str:
        return f"None: it sent no usable request that day {detail}. Opt-outs and forgotten IPs leave no trace."

    def _geoids(self, places: pl.DataFrame) -> list[str | None]:
        points = places.select("lon", "lat").rows()
        west, south, east, north = (pc.field(name) for name in BOUNDS)
        near = reduce(or_, ((west <= lon) & (east >= lon) & (south <= lat) & (north >= lat) for lon, lat in points))
        candidates = self.warehouse.block_groups_arrow(["geoid", "geometry"], near)
        tree = shapely.STRtree(shapely.from_wkb(candidates["geometry"].to_numpy()))
        point, shape = covering_pairs(tree, places["lat"].to_numpy(), places["lon"].to_numpy())
        return [min(candidates["geoid"].to_numpy()[shape[point == each]], default=None) for each in range(len(points))]

    def _read(self, table: Table, day: date | None = None, /, **keys: list[int]) -> pl.DataFrame:
        """The rows in which any of the columns holds one of its keys."""
        matches = reduce(
            or_,
            (pc.field(column).isin(pl.Series(wanted, dtype=pl.Int64).to_arrow()) for column, wanted in keys.items()),
        )
        return pl.DataFrame(self.warehouse.read_arrow(table, day or self.record.day, matches))


def _as_answer(row: dict[str, Any]) -> str:
    rating = ""
    if row["confidence"] is not None:
        rating = f", with confidence {row['confidence']:.2f} and a radius of {row['radius_m']:,.0f} m"
    return f"{row['level'].replace('_', ' ').capitalize()} {row['area_id']}, {SOURCES[row['source']]}{rating}."


def _by_node(opening: str, noun: str, locations: pl.DataFrame) -> str:
    """Counts only: a list of a cellular IP's block groups would trace someone's day."""
    placed = locations["geoid"].drop_nulls()
    return f"{opening} {_some(len(placed), noun)} got an answer, in {_some(placed.n_unique(), 'block group')}."


def _some(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
