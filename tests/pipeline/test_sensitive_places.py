"""Sensitive places belong to the warehouse."""

from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

from hyperlocal_spark.lookup import Lookup
from hyperlocal_spark.warehouse import Warehouse, tables
from tests.bids import DAY, geoid, inside, save_grid, save_logs, stay
from tests.warehouse.invented import KEY, answer, october, publish, result

CLINIC, SHELTER, HOUSE = (0, 0), (2, 2), (4, 4)
PATIENT, NEIGHBOUR, VISITOR, RESIDENT = "23.0.0.1", "23.0.1.1", "23.0.2.1", "23.0.3.1"
NEXT = DAY + timedelta(1)


def save_places(path, *cells):
    """A square of about 100 m in the middle of each block group."""
    squares = [shapely.Point(inside(*cell)[::-1]).buffer(0.0005, cap_style="square") for cell in cells]
    pq.write_table(pa.table({"geometry": shapely.to_wkb(squares)}), path)
    return f"--set=geography.sensitive_places={path}"


@pytest.fixture
def warehouse(tmp_path, hyperlocal):
    hyperlocal("boundaries", "load", save_grid(tmp_path / "grid.parquet"), "--warehouse", tmp_path / "w")
    return Warehouse(tmp_path / "w")


@pytest.fixture
def exported(warehouse, hyperlocal, tmp_path):
    def export(*options):
        code, _, error = hyperlocal("export", "--warehouse", warehouse.uri, "--out", tmp_path / "out", *options)
        assert code == 0, error
        lookup = Lookup(tmp_path / "out", KEY.secret, today=DAY)
        return {ip for ip in (PATIENT, NEIGHBOUR, VISITOR, RESIDENT) if lookup.get(ip)}

    return export


def remembering(number, **changes):
    """The neighbour lives in the clinic's block group, 300 m from it. The visitor's IP has a second, stray place."""
    cells = {PATIENT: CLINIC, NEIGHBOUR: CLINIC, VISITOR: HOUSE, RESIDENT: SHELTER}
    places = [(ip, inside(*cell, north=0.003 * (ip == NEIGHBOUR))) for ip, cell in cells.items()]
    evidence = [
        {"ip_key": KEY.of_text(ip), "prefix_key": KEY.of_text(f"{ip[:-1]}0/24"), "lat": lat, "lon": lon}
        | {"last_seen": october(number)}
        for ip, (lat, lon) in [*places, (VISITOR, inside(*CLINIC))]
    ]
    lookup = [answer(ip, geoid(*cell)) for ip, cell in cells.items()] + [answer("23.0.0.0/24", geoid(*CLINIC))]
    visits = [answer(7, geoid(*cell)) | {"seen_at": 0} for cell in (CLINIC, HOUSE)]
    rows = {tables.IP_EVIDENCE: evidence, tables.LOOKUP: lookup, tables.LOCATIONS: lookup + visits}
    made = {table: pa.Table.from_pylist(content, table.schema) for table, content in rows.items()}
    return result(number, tables=made, **changes)


def test_places_added_later_take_what_is_remembered_there_from_every_day(warehouse, exported, tmp_path):
    publish(warehouse, remembering(1), remembering(2))
    assert exported(save_places(tmp_path / "places.parquet", CLINIC)) == {NEIGHBOUR, RESIDENT}
    assert exported("--date", october(1)) == {NEIGHBOUR, RESIDENT}
    for day in (october(1), october(2)):
        evidence = warehouse.read_arrow(tables.IP_EVIDENCE, day)["ip_key"].to_pylist()
        assert sorted(evidence) == sorted(map(KEY.of_text, (NEIGHBOUR, VISITOR, RESIDENT)))
        locations = warehouse.read_arrow(tables.LOCATIONS, day).to_pylist()
        assert [row["ip_key"] for row in locations if row["geoid"] == geoid(*CLINIC)] == [KEY.of_text(NEIGHBOUR)]
        assert [row["geoid"] for row in locations if row["seen_at"]] == [geoid(*HOUSE)]


def test_a_rollback_brings_none_of_it_back(warehouse, exported, hyperlocal, tmp_path):
    publish(warehouse, remembering(1), remembering(2), remembering(2))
    exported(save_places(tmp_path / "places.parquet", CLINIC))
    hyperlocal("rollback", "--date", october(2), "--warehouse", warehouse.uri)
    assert exported() == {NEIGHBOUR, RESIDENT}


def test_with_no_evidence_the_whole_block_group_goes(warehouse, exported, tmp_path):
    lookup = [answer(ip, geoid(*cell), confidence=None) for ip, cell in ((PATIENT, CLINIC), (RESIDENT, HOUSE))]
    publish(warehouse, result(1, method="paper-min-iat", lookup=lookup))
    assert exported(save_places(tmp_path / "places.parquet", CLINIC)) == {RESIDENT}


def test_a_warehouse_that_only_names_its_file_takes_it_in_or_refuses(warehouse, exported, hyperlocal, tmp_path):
    path = tmp_path / "places.parquet"
    publish(warehouse, remembering(1, settings={"geography": {"sensitive_places": str(path)}}))
    code, _, error = hyperlocal("export", "--warehouse", warehouse.uri, "--out", tmp_path / "out")
    assert (code, "boundaries sensitive" in error) == (2, True)
    save_places(path, CLINIC)
    assert PATIENT not in exported()
    path.unlink()
    assert PATIENT not in exported()


def test_places_add_up_until_they_are_replaced(warehouse, hyperlocal, tmp_path):
    def stored(cell, *options):
        save_places(path := tmp_path / "places.parquet", cell)
        return hyperlocal("boundaries", "sensitive", path, "--warehouse", warehouse.uri, *options)[1].split()[-1]

    assert [stored(CLINIC), stored(SHELTER), stored(CLINIC), stored(HOUSE, "--replace")] == ["1.", "2.", "2.", "1."]


@pytest.fixture
def where(spark, warehouse, tmp_path):
    for day in (DAY, NEXT):
        cells = {PATIENT: CLINIC, RESIDENT: SHELTER, VISITOR: HOUSE}
        bids = [row for ip, cell in cells.items() for row in stay(f"phone {cell}", ip, 100, inside(*cell), day)]
        save_logs(tmp_path / f"logs/{day}", bids)
    return "--logs", tmp_path / "logs/{date}", "--warehouse", warehouse.uri


def remembered(warehouse, day):
    rows = warehouse.read_arrow(tables.IP_EVIDENCE, day).to_pylist()
    keys = {row["ip_key"] for row in rows if row["lat"] is not None}
    return {ip for ip in (PATIENT, RESIDENT, VISITOR) if KEY.of_text(ip) in keys}


def test_places_given_once_hold_for_enrich_and_later_runs_with_no_setting(warehouse, hyperlocal, where, tmp_path):
    hyperlocal("run", "--date", DAY, *where, save_places(tmp_path / "places.parquet", CLINIC))
    (tmp_path / "places.parquet").unlink()

    def enriched(*options):
        code, _, error = hyperlocal("enrich", "--date", DAY, *where, "--out", tmp_path / "enriched", *options)
        assert code == 0, error
        return set(pq.read_table(tmp_path / "enriched")["geoid"].to_pylist())

    assert enriched() == {None, geoid(*SHELTER), geoid(*HOUSE)}
    assert enriched(save_places(tmp_path / "more.parquet", SHELTER)) == {None, geoid(*HOUSE)}
    hyperlocal("run", "--date", NEXT, *where)
    assert remembered(warehouse, NEXT) == {VISITOR}


@pytest.mark.proof
def test_a_changed_file_is_not_already_published(warehouse, hyperlocal, where, tmp_path):
    def runs(*cells):
        setting = save_places(tmp_path / "places.parquet", *cells)
        return "is published" in hyperlocal("run", "--date", f"{DAY}..{DAY}", *where, setting)[1]

    assert [runs(CLINIC), runs(CLINIC), runs(CLINIC, SHELTER)] == [True, False, True]
    assert remembered(warehouse, DAY) == {VISITOR}
