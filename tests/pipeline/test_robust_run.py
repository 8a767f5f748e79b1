"""Two days by the robust method."""

import shutil
from datetime import timedelta

import pytest

from hyperlocal_spark import api
from hyperlocal_spark.warehouse import Warehouse, tables
from tests.bids import DAY, as_table, bid, bystanders, geoid, inside, save_grid, save_logs, stay

NEXT = DAY + timedelta(1)
CELLULAR = {"connection_type": 6}
SETTINGS = api.load_settings(overrides=["logs.neighbouring_days=true"])


def burst(device, ip, second, at=None, day=NEXT, **others):
    return stay(device, ip, second, at, day, **others)


FIRST = [
    *bystanders(),
    *burst("a", "23.0.0.1", 100, inside(0, 0), DAY),
    *burst("b", "23.0.1.1", 100, inside(1, 1), DAY),
    *burst("c", "23.0.2.1", 100, inside(2, 2), DAY, **CELLULAR),
    *burst("night owl", "23.0.9.1", 86_350, inside(9, 9), DAY, **CELLULAR),
]
# The last request of each case is the one that asks.
CASES = {
    "remembered": burst("x", "23.0.0.1", 100),
    "false coordinates": burst("y", "23.0.0.1", 5000, inside(8, 0), geo_type=2),
    "no device id": burst(None, "23.0.0.1", 9000),
    "reassigned": [*burst("z", "23.0.1.1", 100, inside(1, 8)), *burst("w", "23.0.1.1", 50_000)],
    "cellular yesterday": burst("v", "23.0.2.1", 100),
    "same mobile ip": [
        *burst("d", "23.0.3.1", 800, inside(3, 3), **CELLULAR),
        *burst("d", "23.0.3.1", 950, **CELLULAR),
    ],
    "collective": [
        *burst("e", "23.0.4.1", 100, inside(4, 4), **CELLULAR),
        *burst("e", "23.0.5.1", 140),
        *burst("f", "23.0.5.1", 40_000),
        *burst("f", "23.0.6.1", 40_040, **CELLULAR),
    ],
    "resold": [
        bid("g", "23.0.7.1", 100, inside(7, 7), NEXT, **CELLULAR),
        bid("g", "23.0.7.0/24", 100.05, None, NEXT, ssp="west"),
    ],
    "prefix": burst("h", "23.0.0.77", 100),
    "across midnight": burst("night owl", "23.0.10.1", 20, **CELLULAR),
    "opted out": burst("i", "23.0.0.1", 100, lmt=1),
}
SECOND = [row | {"request_id": f"{case}:{n}"} for case, rows in CASES.items() for n, row in enumerate(rows)]


@pytest.fixture(scope="module")
def folder(spark, key, tmp_path_factory):
    folder = tmp_path_factory.mktemp("robust")
    grid = save_grid(folder / "grid.parquet")
    for day, bids in ((DAY, FIRST), (NEXT, SECOND)):
        save_logs(folder / f"logs/{day}", bids)
        api.run_day(spark, day, folder / "logs/{date}", folder / "w", key, SETTINGS, boundaries=[grid])
    return folder


@pytest.fixture(scope="module")
def answers(spark, key, folder):
    rows = {
        row.request_id: row for row in api.enrich_day(spark, NEXT, folder / "logs/{date}", folder / "w", key).collect()
    }
    return {case: rows[f"{case}:{len(bids) - 1}"] for case, bids in CASES.items()}


def stored(warehouse, table):
    return sorted(Warehouse(warehouse).read_arrow(table, NEXT).to_pylist(), key=str)


@pytest.mark.parametrize(
    ("case", "expected", "source"),
    [
        ("remembered", geoid(0, 0), "remembered"),
        ("false coordinates", geoid(0, 0), "remembered"),
        ("no device id", geoid(0, 0), "remembered"),
        ("reassigned", geoid(1, 8), "observed"),
        ("cellular yesterday", None, None),
        ("same mobile ip", geoid(3, 3), "inferred"),
        ("collective", geoid(4, 4), "inferred"),
        ("resold", geoid(7, 7), "inferred"),
        ("across midnight", geoid(9, 9), "inferred"),
        ("opted out", None, None),
    ],
)
def test_each_case_gets_its_block_group(answers, case, expected, source):
    assert (answers[case].geoid, answers[case].location_source) == (expected, source)


def test_an_ip_with_no_neighbour_gets_a_coarser_area_from_its_prefix(answers):
    found = answers["prefix"]
    assert (found.geoid, found.area_id[:5], found.location_source) == (None, "36001", "prefix")


def test_confidence_falls_in_the_second_round(folder, answers, key):
    (first_round,) = (
        row for row in stored(folder / "w", tables.LOCATIONS) if row["node_id"] == key.of_text("23.0.5.1")
    )
    assert answers["collective"].confidence < first_round["confidence"]


@pytest.mark.parametrize(("rule", "off_the_map"), [("polygon", None), ("centroid", geoid(9, 0))])
@pytest.mark.proof
def test_the_rule_decides_a_fix_just_off_the_map_and_not_one_within(spark, key, folder, rule, off_the_map):
    bids = [*burst("a", "23.0.0.1", 100, inside(2, 2)), *burst("b", "23.0.1.1", 100, inside(9.6, 0))]
    settings = api.load_settings(overrides=[f"geography.assign={rule}", "robust.min_confidence=0"])
    with api.releasing_caches():
        requests = api.read_requests(spark.createDataFrame(as_table(bids)), NEXT, key, settings)
        located = api.locate_requests(requests, Warehouse(folder / "w").block_groups(spark), settings)
        found = dict(located["locations"].select("ip_key", "geoid").collect())
    assert found == {key.of_text("23.0.0.1"): geoid(2, 2), key.of_text("23.0.1.1"): off_the_map}


def test_an_inference_is_not_remembered(folder, key):
    evidence = stored(folder / "w", tables.IP_EVIDENCE)
    assert [row["lat"] for row in evidence if row["ip_key"] == key.of_text("23.0.5.1")] == [None]


def test_a_resold_request_is_no_move_and_a_move_across_midnight_is_not_stored(folder, key):
    ip_of = {node["node_id"]: node["ip_key"] for node in stored(folder / "w", tables.NODES)}
    moves = {(ip_of[edge["src"]], ip_of[edge["dst"]]): edge["num_moves"] for edge in stored(folder / "w", tables.EDGES)}
    assert moves[key.of_text("23.0.7.1"), key.of_text("23.0.7.0/24")] == 0
    assert moves[key.of_text("23.0.4.1"), key.of_text("23.0.5.1")] == 1
    assert key.of_text("23.0.9.1") not in ip_of.values()


def test_the_lookup_places_fixed_ips_and_stops_at_cellular_ones(folder, key):
    lookup = {row["ip_key"]: row for row in stored(folder / "w", tables.LOOKUP)}
    home, carrier = (lookup[key.of_text(ip)] for ip in ("23.0.0.1", "23.0.3.1"))
    assert (home["geoid"], home["expires"]) == (geoid(0, 0), DAY + timedelta(31))
    assert (carrier["area_id"], carrier["source"]) == (None, "cellular")


def test_a_rerun_in_other_buckets_gives_the_same_tables(spark, key, folder, tmp_path):
    again = shutil.copytree(folder / "w", tmp_path / "w")
    api.run_day(
        spark,
        NEXT,
        folder / "logs/{date}",
        again,
        key,
        api.load_settings(overrides=["logs.neighbouring_days=true", "runtime.buckets=3"]),
    )
    for table in tables.DAILY:
        assert stored(again, table) == stored(folder / "w", table)


@pytest.mark.proof
def test_a_day_with_no_usable_request_keeps_what_is_remembered(spark, key, folder, tmp_path):
    again = shutil.copytree(folder / "w", tmp_path / "w")
    api.run_day(spark, NEXT, save_logs(tmp_path / "logs", CASES["opted out"]), again, key, force=True)
    assert stored(again, tables.LOCATIONS) == []
    assert geoid(0, 0) in {row["geoid"] for row in stored(again, tables.LOOKUP)}


@pytest.mark.parametrize("method", ["robust", "paper-min-iat"])
@pytest.mark.proof
def test_a_day_with_no_fix_and_no_move_runs_and_enriches_in_several_buckets(spark, key, tmp_path, method):
    logs = save_logs(tmp_path / "logs", [bid("a", "23.0.0.1", 0), bid("a", "23.0.0.1", 0, day=NEXT)])
    settings = api.load_settings(overrides=[f"inference.method={method}", "runtime.buckets=3"])
    api.run_day(
        spark, DAY, logs, tmp_path / "w", key, settings, boundaries=[save_grid(tmp_path / "g.parquet")], force=True
    )
    for day, lookup_only in ((DAY, False), (NEXT, True)):
        enriched = api.enrich_day(spark, day, logs, tmp_path / "w", key, settings, lookup_only=lookup_only)
        assert [row.geoid for row in enriched.collect()] == [None]
