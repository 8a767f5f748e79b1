"""Hides some devices' fixes, and lists the requests that the methods are then asked about.

What is hidden depends on who sent a request and when, never on its coordinates, so they cannot leak through the choice.
"""

from dataclasses import dataclass, field, replace
from datetime import date

import polars as pl

from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.inference.robust import fixes
from hyperlocal_spark.inference.robust.links import RESOLD_MS
from hyperlocal_spark.inference.robust.probes import IS_SURE, draw
from hyperlocal_spark.inference.robust.visits import visits_of
from hyperlocal_spark.ingest.crowds import Crowds
from hyperlocal_spark.ingest.requests import REQUESTS, Requests
from hyperlocal_spark.runtime.buckets import Rows, Shape, apply, split
from hyperlocal_spark.serving.answers import NodeNamer
from hyperlocal_spark.settings import Settings

FIX = ("lat", "lon", "geo_type", "accuracy", "lastfix")
DEVICE = pl.col("device")
TRUTH_ERROR_M = min(fixes.ROUNDING_ERROR_M.values())  # A rounded fix may be an IP database's point.
LAPSE_RATE = 0.1  # Of the held-out share.
QUESTIONS = Shape(
    {name: REQUESTS[name] for name in ("ms", "device", "ip_key", "prefix_key", "ssp_id")}
    | dict.fromkeys(("id", "node_id"), pl.Int64)
    | dict.fromkeys(("held_out", "withheld", "lapse"), pl.Boolean)
    | dict.fromkeys(("true_lat", "true_lon"), pl.Float64),
    key=pl.col("ip_key"),
)
UNLOCATED = Shape({"requests": pl.Int64})


@dataclass(frozen=True)
class HoldOut:
    share: float  # Of devices.
    placeholders: tuple[int, ...] = ()

    @classmethod
    def of(cls, requests: Requests, settings: Settings) -> HoldOut:
        affordable = settings.evaluation.max_requests / max(requests.count, 1)
        return cls(min(settings.evaluation.held_out_share, affordable), requests.profile.placeholders)

    def draws(self, sender: pl.Expr) -> pl.Expr:
        return draw(sender, "held out") < self.share

    @property
    def takes_part(self) -> pl.Expr:
        return self._is_real & self.draws(DEVICE)

    def gaps(self, requests: pl.DataFrame) -> pl.DataFrame:
        """For each request of some whole devices, whether its fix is `withheld` or `lapsed`.

        A device that takes part withholds all its fixes, or those of some SSPs or apps. Any other lapses now and then.
        """
        ordered = (
            requests.select("device", "ms", "ssp_id", "app_id").with_row_index("row").sort("device", "ms", "app_id")
        )
        # A resold request goes with its original, or it would give the same fix away.
        is_original = ((DEVICE.shift() != DEVICE) | (pl.col("ms").diff() > RESOLD_MS)).fill_null(True)
        originals = ordered.with_columns(pl.when(is_original).then(pl.col("ms", "ssp_id", "app_id")).forward_fill())
        habit = draw(DEVICE, "gap")
        outlet = DEVICE + pl.when(habit < 2 / 3).then("ssp_id").otherwise("app_id").cast(pl.Int64)
        withholds = (habit < 1 / 3) | (draw(outlet, "outlet") < 0.5)
        lapses = draw(DEVICE + pl.col("ms"), "lapse") < self.share * LAPSE_RATE
        gaps = originals.select(
            "row", withheld=self.takes_part & withholds, lapsed=self._is_real & ~self.takes_part & lapses
        )
        return gaps.sort("row").drop("row")

    def blank(self, requests: pl.DataFrame) -> pl.DataFrame:
        gaps = self.gaps(requests)
        return requests.with_columns(pl.when(~(gaps["withheld"] | gaps["lapsed"])).then(pl.col(FIX)))

    @property
    def _is_real(self) -> pl.Expr:
        return DEVICE.is_not_null() & ~DEVICE.is_in(self.placeholders)


def hide_fixes(requests: Requests, hold_out: HoldOut) -> Requests:
    return replace(requests, rows=apply(hold_out.blank, requests.by_device, gives=requests.by_device.shape).stored())


def pose_questions(requests: Requests, hold_out: HoldOut, settings: Settings) -> tuple[Rows, int]:
    """The QUESTIONS, and how many requests are unlocated."""
    grades, crowded = fixes.grade_sources(requests), requests.profile.crowded_addresses
    examiner = Examiner(hold_out, grades, requests.day, requests.key, settings.robust.max_speed_mps, crowded)
    questions, unlocated = split(examiner.ask, requests.by_device, gives=[QUESTIONS, UNLOCATED])
    return questions, int(unlocated.collect()["requests"].sum())


@dataclass(frozen=True)
class Examiner:
    """The only one who sees the hidden fixes."""

    hold_out: HoldOut
    grades: fixes.Grades
    day: date
    key: Key
    max_speed_mps: float
    crowded: Crowds = field(default_factory=Crowds)

    def ask(self, requests: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """A question is a request whose sure fix is `held_out`, or one of a sample that really came with none.

        Either may be a `lapse`: a request with no fix from an app that does send them.
        """
        graded = fixes.grade_fixes(requests.lazy(), self.grades).collect().hstack(self.hold_out.gaps(requests))
        today = graded.filter(pl.col("ms") >= 0).with_columns(
            sender=pl.when("anonymous").then("ip_key").otherwise("device"),
            held_out=pl.col("withheld") | pl.col("lapsed"),
        )
        unlocated = ~pl.col("kept")
        today = today.with_columns(NodeNamer("robust", self.day, self.key)(today))
        is_sampled = draw(pl.col("node_id"), "unlocated") < self.hold_out.share
        is_test = pl.col("held_out") & self._is_sure(requests, today.filter("held_out", "kept")["device"])
        is_real_gap = unlocated & is_sampled & ~self.hold_out.draws(pl.col("sender"))
        app = pl.col("sender") + pl.col("app_id")
        sharing_apps = today.filter(pl.col("error_m") <= fixes.COARSE_M, ~pl.col("held_out")).select(app).to_series()
        questions = today.filter(is_test | is_real_gap).select(
            *("ms", "ip_key", "prefix_key", "node_id", "ssp_id"),
            id=pl.struct("node_id", "ms").hash().reinterpret(signed=True),
            device="sender",
            held_out="kept",
            withheld=pl.col("withheld") & pl.col("kept"),
            lapse=app.is_in(sharing_apps.unique().implode()),
            true_lat="lat",
            true_lon="lon",
        )
        return questions.sort("id", "true_lat").unique("id", keep="first"), today.select(requests=unlocated.sum())

    def _is_sure(self, requests: pl.DataFrame, devices: pl.Series) -> pl.Expr:
        """Whether the fix of a request of one of these devices can stand as the truth."""
        theirs = requests.filter(DEVICE.is_in(devices.unique().implode()))
        visits = visits_of(theirs, self.grades, self.day, self.key, self.max_speed_mps, self.crowded).filter(IS_SURE)
        return (pl.col("error_m") < TRUTH_ERROR_M) & pl.col("node_id").is_in(visits["visit"].implode())
