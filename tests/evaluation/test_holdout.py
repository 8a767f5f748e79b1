import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.evaluation.holdout import FIX, HoldOut, ask
from tests.inference.days import finder_for

HOLD_OUT = HoldOut(share=0.5)


def day_of(seed, devices=60):
    """Each device sends five requests from each of four apps, all with good fixes."""
    rng = np.random.default_rng(seed)
    ids = pl.DataFrame({"device": rng.integers(-(2**63), 2**63, devices)})
    rows = ids.join(pl.DataFrame({"turn": range(20)}), how="cross")
    return rows.select(
        "device",
        ms=(pl.col("turn") * 60_000).cast(pl.Int32),
        app_id=(pl.col("turn") % 4).cast(pl.Int32),
        ssp_id=(pl.col("turn") % 2).cast(pl.UInt32),
        ip_key=pl.col("device") // 3,
        prefix_key=pl.col("device") % 4,
        lat=pl.Series(40.71234 + np.repeat(rng.random(devices), 20) + rng.normal(0, 1e-4, len(rows))),
        lon=pl.Series(-74.01234 + rng.normal(0, 1e-4, len(rows))),
        id_scope=0,
        geo_type=1,
        accuracy=10.0,
        lastfix=5.0,
        **dict.fromkeys(("anonymous", "truncated", "cellular", "relayed"), False),
    )


def questions(requests):
    return ask(HOLD_OUT, finder_for(requests), requests)[0]


def blank(requests):
    return HOLD_OUT.blank(requests, HOLD_OUT.list_sessions(requests)["session"])


@given(st.integers(0, 10**6))
def test_fixes_are_withheld_by_whole_apps(seed):
    requests = day_of(seed)
    apps = requests.with_columns(HOLD_OUT.withheld(requests)).group_by("device", "app_id").agg(pl.mean("withheld"))
    assert set(apps["withheld"]) == {0, 1}


@given(st.integers(0, 10**6))
def test_what_is_hidden_depends_on_neither_the_fixes_nor_the_order(seed):
    requests = day_of(seed)
    other = requests.with_columns(pl.col("lat") + 1).sample(fraction=1, shuffle=True, seed=seed)
    first, second = (blank(rows).sort("device", "ms")["lat"].is_null() for rows in (requests, other))
    assert first.to_list() == second.to_list()


@given(st.integers(0, 10**6))
def test_a_resold_copy_is_hidden_with_its_original(seed):
    originals = day_of(seed)
    copies = originals.with_columns(pl.col("ms") + 40, pl.col("app_id") + 9, pl.col("ssp_id") + 9)
    hidden = blank(pl.concat([originals, copies]))["lat"].is_null().to_list()
    assert any(hidden)
    assert hidden[: len(originals)] == hidden[len(originals) :]


def test_nothing_of_a_hidden_fix_is_left():
    hidden = blank(day_of(1)).filter(pl.col("lat").is_null())
    assert hidden.select(FIX).null_count().row(0) == (len(hidden),) * len(FIX) != (0,) * len(FIX)


def test_requests_with_no_id_are_not_held_out():
    anonymous = day_of(1).with_columns(anonymous=True)
    assert blank(anonymous).equals(anonymous)


def test_the_same_session_under_another_id_is_hidden_too():
    originals = day_of(1)
    hidden = blank(pl.concat([originals, originals.with_columns(anonymous=True, device=None)], how="vertical_relaxed"))
    assert hidden[len(originals) :].filter(HOLD_OUT.withheld(originals))["lat"].count() == 0


def test_a_day_with_no_fix_has_no_truth():
    requests = day_of(1).with_columns(pl.when(False).then(pl.col(FIX)))
    assert set(questions(requests)["held_out"]) == {False}
    assert questions(requests.clear()).is_empty()


def test_only_a_trustworthy_fix_is_the_truth():
    requests = day_of(1)
    assert len(questions(requests).filter("held_out")) > 0.8 * HOLD_OUT.withheld(requests).sum()
    spoilt = {
        "rounded": pl.col("lat", "lon").round(3),
        "from an IP database": pl.col("geo_type") + 1,
        "old": pl.col("lastfix") + 7200,
        "vague": pl.col("accuracy") + 900,
        "impossibly fast": pl.col("lat") + pl.col("ms") // 60_000 % 7,
    }
    for flaw, change in spoilt.items():
        assert not questions(requests.with_columns(change))["held_out"].any(), flaw
