"""Counts -> the paper's tables and figures, under the paper's numbers. Shares are percentages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl
from scipy.special import bdtr

from hyperlocal_spark.evaluation.leave_one_out import IAT_LIMITS_S, KINDS, RADII_M, SLACKS_KM, WEIGHTS, Variant
from hyperlocal_spark.evaluation.scores import pool_areas
from hyperlocal_spark.evaluation.statistics import percent, unless_tiny, with_interval
from hyperlocal_spark.ingest.profile import Profile
from hyperlocal_spark.ingest.screening.outcomes import Outcome

COUNT, MOBILE, LONE, ANSWERABLE = (pl.col(name) for name in ("count", "mobile", "lone", "answerable"))
TARGETS = {"all": pl.lit(True), "mobile": MOBILE, "fixed": ~MOBILE}
NODES_PER_DEVICE = 5  # A map's cell must be about many people, and a phone makes several nodes.


@dataclass(frozen=True)
class PaperTables:
    counts: Mapping[str, pl.DataFrame]
    profile: Profile
    variants: Sequence[Variant]
    min_cell: int

    def core(self) -> dict[str, pl.DataFrame]:
        return {
            "table1": self._requests(),
            "table2": self._homophily(),
            "table3": self._nine_cells(ANSWERABLE, WEIGHTS),
            "weights_test": self._weights_test(),
        }

    def sweeps(self) -> dict[str, pl.DataFrame]:
        by_ssp, radius_m = self._requests().slice(1), self.variants[0].radius_m
        return {
            "table4": self._nine_cells(LONE & ANSWERABLE, WEIGHTS[1:]),
            "table5": self._nine_cells(LONE & ~ANSWERABLE, WEIGHTS[1:]),
            "table6": self._nine_cells(~LONE, WEIGHTS),
            "figure4": self._ssp_shares(),
            "figure5": by_ssp.select(
                "ssp", "without_location", with_location=(100 - pl.col("without_location")).round(2)
            ),
            "figure6": self._ssp_matrix(),
            "figure7": self._degrees(),
            "figure8": self._reclassified(),
            "figure9": self._sweep("radius_m", [Variant(radius) for radius in RADII_M]),
            "figure10": self._sweep("max_iat_s", [Variant(radius_m, max_iat_s=limit) for limit in IAT_LIMITS_S]),
            "figure11": self._slack(),
            "figure12": self._counties(),
        }

    def _requests(self) -> pl.DataFrame:
        mobile = self.counts["traffic"].group_by(ssp=self.profile.ssp_name("ssp_id")).agg(mobile=_count_of(MOBILE))
        by_ssp = self._located_by_ssp().join(mobile, "ssp").sort("ssp")
        overall = by_ssp.select(pl.lit("all").alias("ssp"), pl.sum("requests", "fixes", "mobile"))
        requests = pl.col("requests")
        return pl.concat([overall, by_ssp.filter(requests >= self.min_cell)]).select(
            "ssp",
            "requests",
            without_location=percent(requests - pl.col("fixes"), requests),
            mobile=percent(MOBILE, requests),
        )

    def _ssp_shares(self) -> pl.DataFrame:
        counts = self._located_by_ssp().with_columns(located="fixes", unlocated=pl.col("requests") - pl.col("fixes"))
        shares = {f"of_{name}": percent(pl.col(name), pl.sum(name)) for name in ("requests", "located", "unlocated")}
        return (
            counts.with_columns(**shares).filter(pl.col("requests") >= self.min_cell).select("ssp", *shares).sort("ssp")
        )

    def _homophily(self) -> pl.DataFrame:
        last = pl.col("last_mobile")
        kinds = {"all": pl.lit(True), "mobile to mobile": last & MOBILE, "fixed to fixed": ~last & ~MOBILE}
        same_ssp = pl.col("last_ssp_id") == pl.col("ssp_id")
        return pl.concat(
            self._share(self.counts["moves"].filter(chosen), "moves", "homophily", same_ssp, between=name)
            for name, chosen in kinds.items()
        )

    def _ssp_matrix(self) -> pl.DataFrame:
        pairs = self.counts["moves"].group_by(
            from_ssp=self.profile.ssp_name("last_ssp_id"), to_ssp=self.profile.ssp_name("ssp_id")
        )
        moves = pl.col("moves")
        shares = pairs.agg(moves=COUNT.sum()).with_columns(share=percent(moves, moves.sum().over("from_ssp")))
        return shares.filter(moves >= self.min_cell).sort("from_ssp", "to_ssp")

    def _nine_cells(self, support: pl.Expr, weights: Sequence[str]) -> pl.DataFrame:
        radius_m = self.variants[0].radius_m
        return pl.concat(
            self._accuracy(Variant(radius_m, kind, weight), support, target=target, neighbours=kind, weight=weight)
            for target in TARGETS
            for kind in KINDS
            for weight in weights
        )

    def _sweep(self, name: str, variants: Sequence[Variant]) -> pl.DataFrame:
        """As in the paper, a lone neighbour is believed whatever its IAT."""
        return pl.concat(
            self._accuracy(variant, pl.lit(True), target=target, **{name: float(getattr(variant, name))})
            for target in TARGETS
            for variant in variants
        )

    def _weights_test(self) -> pl.DataFrame:
        """McNemar's exact test, on the nodes that one weight places rightly and the other does not."""
        rows = []
        for target, is_target in TARGETS.items():
            for neighbours in KINDS:
                differing = self.counts["disagreements"].filter(is_target, neighbours=neighbours)
                only = [int(differing.filter(min_iat_right=first)["count"].sum()) for first in (True, False)]
                p_value = min(1.0, 2 * float(bdtr(min(only), sum(only), 0.5)))
                rows.append((target, neighbours, *only, float(f"{p_value:.3g}")))
        counts = ["only_min_iat_right", "only_num_moves_right"]
        tests = pl.DataFrame(rows, ["target", "neighbours", *counts, "p_value"], orient="row")
        return tests.with_columns(unless_tiny(pl.col(name), self.min_cell, name) for name in counts)

    def _degrees(self) -> pl.DataFrame:
        keys = ("target", "neighbours", "among", "from_degree")
        degrees = self.counts["degrees"]
        targets = pl.concat(
            degrees.filter(chosen).with_columns(target=pl.lit(name)) for name, chosen in TARGETS.items()
        )
        return targets.group_by(keys).agg(nodes=COUNT.sum()).filter(pl.col("nodes") >= self.min_cell).sort(keys)

    def _reclassified(self) -> pl.DataFrame:
        ips = self.counts["reclassified"]
        return pl.concat(
            self._share(ips.filter(radius_m=radius), "ips", "made_mobile", MOBILE, radius_m=float(radius))
            for radius in RADII_M
        )

    def _slack(self) -> pl.DataFrame:
        # A prediction outside every block group has no centroid, and is wrong at any slack.
        all_made = self.counts["outcomes"].filter(ANSWERABLE, variant=0).select("mobile", "count")
        measured = self.counts["slacks"]
        unmeasured = pl.concat([all_made, measured.select("mobile", -COUNT)])
        predictions = pl.concat([measured, unmeasured], how="diagonal")
        return pl.concat(
            self._share(
                predictions.filter(chosen),
                "predictions",
                "accuracy",
                pl.col("slack_km") <= km,
                target=name,
                slack_km=km,
            )
            for name, chosen in TARGETS.items()
            for km in SLACKS_KM
        )

    def _counties(self) -> pl.DataFrame:
        minimum = NODES_PER_DEVICE * self.min_cell
        areas = pool_areas(self.counts["counties"], {"county": 5, "state": 2}, COUNT.sum(), minimum)
        accuracy = with_interval("accuracy", _count_of(pl.col("right")), COUNT.sum(), COUNT.sum())
        return areas.group_by("level", "area_id").agg(COUNT.sum().alias("predictions"), *accuracy).sort("area_id")

    def _accuracy(self, variant: Variant, support: pl.Expr, /, **labels: str | float) -> pl.DataFrame:
        is_target = TARGETS[str(labels["target"])]
        outcomes = self.counts["outcomes"].filter(support, is_target, variant=self.variants.index(variant))
        mobile = outcomes.select(mobile=percent(_count_of(MOBILE), COUNT.sum()), size=COUNT.sum())
        shown = mobile.select(unless_tiny(pl.col("size"), self.min_cell, "mobile"))
        return self._share(outcomes, "predictions", "accuracy", pl.col("right"), **labels).hstack(shown)

    def _share(
        self, counts: pl.DataFrame, size: str, share: str, holds: pl.Expr, /, **labels: str | float
    ) -> pl.DataFrame:
        """One row: the labels, how many were counted, and the share for which a condition holds."""
        total = COUNT.sum()
        row = counts.select(total.alias(size), *with_interval(share, _count_of(holds), total, total))
        names = (pl.lit(value).alias(name) for name, value in labels.items())
        return row.select(*names, unless_tiny(pl.col(size), self.min_cell, *row.columns))

    def _located_by_ssp(self) -> pl.DataFrame:
        return (
            self.profile.tallies.filter("has_id", outcome=Outcome.USED).group_by("ssp").agg(pl.sum("requests", "fixes"))
        )


def _count_of(condition: pl.Expr) -> pl.Expr:
    return COUNT.filter(condition).sum()
