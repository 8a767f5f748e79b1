"""Hides some devices' fixes, and lists the requests that the methods are then asked about.

What is hidden depends on who sent a request and when, never on its coordinates, so they cannot leak through the choice.
"""

from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from hyperlocal_spark.geography.coordinates import LAT
from hyperlocal_spark.inference.robust import fixes
from hyperlocal_spark.inference.robust.draws import draw
from hyperlocal_spark.inference.robust.probes import APP_ON_NETWORK
from hyperlocal_spark.inference.robust.readings import RESOLD_MS
from hyperlocal_spark.inference.robust.visits import IS_SURE, VisitFinder
from hyperlocal_spark.ingest.requests import REQUESTS, SLOT_MS, Requests
from hyperlocal_spark.runtime.buckets import Rows, Shape, apply, split
from hyperlocal_spark.serving.answers import NodeNamer
from hyperlocal_spark.settings import Settings

FIX = ("lat", "lon", "geo_type", "accuracy", "lastfix")
DEVICE = pl.col("device")
TRUTH_ERROR_M = min(fixes.ROUNDING_ERROR_M.values())  # A rounded fix may be an IP database's point.
QUESTIONS = Shape(
    {name: REQUESTS[name] for name in ("ms", "device", "ip_key", "prefix_key", "ssp_id")}
    | dict.fromkeys(("id", "node_id"), pl.Int64)
    | {"held_out": pl.Boolean}
    | dict.fromkeys(("true_lat", "true_lon"), pl.Float64),
    key=pl.col("ip_key"),
)
UNLOCATED = Shape({"requests": pl.Int64})
# Another SSP may know an app's user by another id, and would give the hidden fix away.
SESSION = (APP_ON_NETWORK + pl.col("ms") // SLOT_MS).alias("session")
SESSIONS = Shape({"session": pl.Int64})


@dataclass(frozen=True)
class HoldOut:
    share: float  # Of devices.

    @classmethod
    def of(cls, requests: Requests, settings: Settings) -> HoldOut:
        return cls(min(settings.evaluation.held_out_share, settings.evaluation.max_requests / max(requests.count, 1)))

    def draws(self, sender: pl.Expr) -> pl.Expr:
        return draw(sender, "held out") < self.share

    @property
    def takes_part(self) -> pl.Expr:
        return ~pl.col("anonymous") & self.draws(DEVICE)

    def withheld(self, requests: pl.DataFrame) -> pl.Series:
        """For each request of some whole devices. One that takes part withholds all, or some SSPs' or apps' fixes."""
        ordered = requests.select("device", "anonymous", "ms", "ssp_id", "app_id").with_row_index("row")
        # A resold request goes with its original, or it would give the same fix away.
        is_original = ((DEVICE.shift() != DEVICE) | (pl.col("ms").diff() > RESOLD_MS)).fill_null(True)
        of_original = pl.when(is_original).then(pl.col("ssp_id", "app_id")).forward_fill()
        originals = ordered.sort("device", "ms", "app_id", "ssp_id").with_columns(of_original).sort("row")
        habit = draw(DEVICE, "gap")
        outlet = DEVICE + pl.when(habit < 2 / 3).then("ssp_id").otherwise("app_id").cast(pl.Int64)
        return originals.select(withheld=self.takes_part & ((habit < 1 / 3) | (draw(outlet, "outlet") < 0.5)))[
            "withheld"
        ]

    def list_sessions(self, requests: pl.DataFrame) -> pl.DataFrame:
        return requests.filter(self.withheld(requests)).select(SESSION).unique()

    def blank(self, requests: pl.DataFrame, sessions: pl.Series) -> pl.DataFrame:
        is_twin = ~self.takes_part & SESSION.is_in(sessions.implode())
        return requests.with_columns(pl.when(~self.withheld(requests), ~is_twin).then(pl.col(FIX)))


def hide_fixes(requests: Requests, hold_out: HoldOut) -> Requests:
    rows = requests.by_device
    sessions = apply(hold_out.list_sessions, rows, gives=SESSIONS).collect()["session"]
    return replace(requests, rows=apply(lambda some: hold_out.blank(some, sessions), rows, gives=rows.shape).stored())


def pose_questions(requests: Requests, hold_out: HoldOut, finder: VisitFinder) -> tuple[Rows, int]:
    """The QUESTIONS, and how many requests are unlocated."""
    questions, unlocated = split(partial(ask, hold_out, finder), requests.by_device, gives=[QUESTIONS, UNLOCATED])
    return questions, int(unlocated.collect()["requests"].sum())


def ask(hold_out: HoldOut, finder: VisitFinder, requests: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A question is a request whose sure fix is `held_out`, or one of a sample that has no precise fix.

    Only this step sees the hidden fixes.
    """
    today = requests.with_columns(held_out=hold_out.withheld(requests)).filter(pl.col("ms") >= 0)
    today = today.with_columns(NodeNamer("robust", finder.day, finder.key)(today))
    today = fixes.grade_fixes(today, finder.grades).with_columns(
        sender=pl.when("anonymous").then("ip_key").otherwise("device"),
        unlocated=~(LAT.is_not_null() & fixes.IS_PRECISE.fill_null(False)),
    )
    sure = finder(requests.filter(hold_out.takes_part)).filter(IS_SURE)["visit"].implode()
    is_test = (
        pl.col("held_out") & ~pl.col("unlocated") & (pl.col("error_m") < TRUTH_ERROR_M) & pl.col("node_id").is_in(sure)
    )
    is_real_gap = (
        pl.col("unlocated")
        & (draw(pl.col("node_id"), "unlocated") < hold_out.share)
        & ~hold_out.draws(pl.col("sender"))
    )
    questions = today.filter(is_test | is_real_gap).select(
        *("ms", "ip_key", "prefix_key", "node_id", "ssp_id"),
        pl.when(is_test).then(pl.col("lat", "lon")).name.prefix("true_"),
        id=pl.struct("node_id", "ms").hash().reinterpret(signed=True),
        device="sender",
        held_out=is_test,
    )
    return questions.sort("id", "true_lat").unique("id", keep="first"), today.select(requests=pl.sum("unlocated"))
