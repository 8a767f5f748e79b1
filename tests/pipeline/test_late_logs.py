"""Nights on which a source is out, and what `status` tells of them."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hyperlocal_spark import api
from hyperlocal_spark.errors import DayHeld
from hyperlocal_spark.warehouse import Warehouse
from tests.bids import DAY, as_table, bid, geoid, inside, save_grid, save_logs
from tests.warehouse.conftest import warehouse
from tests.warehouse.invented import funnel, october, publish, result

__all__ = ["warehouse"]

YESTERDAY = (datetime.now(UTC).date() - october(1)).days  # As a number for `october`.


def test_a_night_goes_on_without_an_optional_source_and_takes_it_in_later(spark, hyperlocal, tmp_path):
    config, relay = tmp_path / "config.toml", "172.224.226.5"
    (tmp_path / "relays.csv").write_text("172.224.226.0/27,US,US-NY,NEW YORK,\n")
    config.write_text(f"""
        inference.method = "paper-min-iat"
        graph.shared_networks = "{tmp_path}/relays.csv"
        [[logs.sources]]
        path = "{tmp_path}/east/{{date}}"
        marker = "{tmp_path}/east/{{date}}/_SUCCESS"
        [[logs.sources]]
        path = "{tmp_path}/west/{{date}}"
        optional = true
    """)
    where = ("--warehouse", tmp_path / "w", "--config", config)
    arrived = ("arrived", "--date", DAY, "--config", config)
    east = save_logs(
        tmp_path / f"east/{DAY}", [bid("a", "24.0.0.1", 5, inside(0, 0)), bid("c", relay, 5, inside(2, 2))]
    )
    assert hyperlocal(*arrived)[:2] == (3, f"Waiting for {east}/_SUCCESS\n")
    (east / "_SUCCESS").touch()
    assert hyperlocal(*arrived)[0] == 0

    assert hyperlocal("run", "--date", DAY, *where, "--boundaries", save_grid(tmp_path / "grid.parquet"))[0] == 0
    status = hyperlocal("status", "--warehouse", tmp_path / "w")[1]
    assert (f"ran without {tmp_path}/west/{DAY}" in status, "have changed" in status) == (True, False)
    assert hyperlocal("run", "--stale", *where)[1] == "No day is stale.\n"

    save_logs(tmp_path / f"west/{DAY}", [bid("b", "24.0.1.1", 5, inside(1, 1), ssp="west")])
    assert f"The logs of {DAY} have changed" in hyperlocal("status", "--warehouse", tmp_path / "w")[1]
    assert "3 used of 3 read" in hyperlocal("run", "--stale", *where)[1]
    assert not re.search("ran without|have changed", hyperlocal("status", *where)[1])
    lookup = Warehouse(tmp_path / "w").read_arrow(api.tables.LOOKUP, DAY)
    assert sorted(lookup["geoid"].drop_null().to_pylist()) == [geoid(0, 0), geoid(1, 1)]


def test_a_dataframe_is_published_and_enriched_as_files_are(spark, key, tmp_path):
    logs = spark.createDataFrame(as_table([bid("a", "24.0.0.1", 5, inside(0, 0)), bid("b", "24.0.0.1", 9)]))
    given = (spark, DAY, logs, tmp_path / "w", key, api.load_settings(overrides=["inference.method=paper-min-iat"]))
    assert api.run_day(*given, boundaries=[save_grid(tmp_path / "grid.parquet")]).inputs == [{"path": None, "rows": 2}]
    rows = api.enrich_day(*given).collect()
    assert [(row.geoid, row.lat, row.lon) for row in rows] == [
        (geoid(0, 0), *(pytest.approx(each, abs=1e-4) for each in inside(0, 0)))
    ] * 2


@pytest.mark.parametrize("name", ["beta", None])
def test_the_gate_excuses_the_ssps_of_a_missing_optional_source_and_their_return(warehouse, name):
    alpha, beta = ("alpha", "used", 1000, 500), ("beta", "used", 9000, 4500)
    out = [{"path": "beta", "missing": True, "name": name}]
    publish(warehouse, result(1, funnel=funnel(alpha, beta)))
    with pytest.raises(DayHeld, match="'beta': volume is 0"):
        publish(warehouse, result(2, funnel=funnel(alpha)))
    with pytest.raises(DayHeld, match="'alpha': volume is 100"):
        publish(warehouse, result(2, funnel=funnel(("alpha", "used", 100, 50)), inputs=out))
    publish(warehouse, *(result(number, funnel=funnel(alpha), inputs=out) for number in (2, 3, 4)))
    assert publish(warehouse, result(5, funnel=funnel(alpha, beta))).serving
    with pytest.raises(DayHeld, match="in the run that it replaces"):
        publish(warehouse, result(5, funnel=funnel(alpha), inputs=out))


def test_the_check_fails_for_a_day_that_is_late_held_or_stale(warehouse, hyperlocal):
    def problems():
        code, _, error = hyperlocal("status", "--check", "--warehouse", warehouse.uri)
        assert code == (3 if error else 0)
        return re.findall(r"is (late|held|stale)", error)

    busy = {"funnel": funnel(("alpha", "used", 1000, 500))}
    assert problems() == ["late"]
    publish(warehouse, result(YESTERDAY - 3, **busy))
    assert problems() == ["late"]
    publish(warehouse, result(YESTERDAY, **busy))
    assert problems() == []
    with pytest.raises(DayHeld):
        publish(warehouse, YESTERDAY + 1)
    assert problems() == ["held"]
    hyperlocal("rollback", "--date", october(YESTERDAY) + timedelta(1), "--warehouse", warehouse.uri)
    publish(warehouse, result(YESTERDAY - 1, **busy))
    assert problems() == ["stale"]


def test_a_day_fits_on_a_screen_and_its_metrics_are_prometheuss(warehouse, hyperlocal):
    ssps = funnel(('a "b"\\\n', "used", 99, 5), *((f"ssp {n}", "used", 10, 5) for n in range(50)))
    details = {"model": list(range(5000)), "seconds": {"Reading the logs of 2026-10-01": 2.5}}
    publish(warehouse, result(1, funnel=ssps, details=details, inputs=[{"path": "logs", "files": 2, "bytes": 9}]))
    status = ("status", "--warehouse", warehouse.uri, "--date", october(1))
    lines = hyperlocal(*status)[1].splitlines()
    assert (len(lines) <= 24, max(map(len, lines)) <= 120) == (True, True)
    assert json.loads(hyperlocal(*status, "--json")[1])[0]["details"] == details

    with open(f"{warehouse.uri}/metrics/hyperlocal.prom") as file:
        samples = [sample for family in text_string_to_metric_families(file.read()) for sample in family.samples]
    found = {(each.name.removeprefix("hyperlocal_"), *each.labels.values()): each.value for each in samples}
    assert found["current_day_timestamp_seconds",] == datetime(2026, 10, 1, tzinfo=UTC).timestamp()
    assert (found["run_requests", 'a "b"\\\n', "used"], found["run_stage_seconds", "Reading the logs"]) == (99, 2.5)
