import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pooch
import pytest
import shapely
from deltalake import DeltaTable
from shapely import box

from hyperlocal_spark.pipeline.boundaries import boundaries_to_store
from hyperlocal_spark.warehouse import Warehouse
from tests.warehouse.invented import publish

DC, MARYLAND = "110010001001", "240010001001"
HERE, THERE = shapely.normalize([box(-77.02, 38.9, -77.01, 38.91), box(-77.01, 38.9, -77.0, 38.91)])


@pytest.fixture
def warehouse(tmp_path):
    return tmp_path / "warehouse"


@pytest.fixture
def load(hyperlocal, warehouse):
    return lambda *arguments: hyperlocal("boundaries", "load", *arguments, "--warehouse", warehouse)


def stored(warehouse):
    rows = Warehouse(warehouse).block_groups_arrow().to_pylist()
    return {row["geoid"]: (row["vintage"], shapely.from_wkb(row["geometry"]).normalize()) for row in rows}


def test_a_second_state_is_added_and_a_repeated_load_writes_nothing(load, save, warehouse):
    first = save("a.parquet", [HERE], GEOID20=[DC])
    load(first)
    assert load(save("b.parquet", [THERE], GEOID=[MARYLAND]), "--vintage", 2022)[:2] == (
        0,
        "The warehouse has 2 block groups, of vintage 2020.\n",
    )
    version = DeltaTable(warehouse / "block_groups").version()
    assert load(first)[:2] == (0, "The warehouse already has these block groups.\n")
    assert DeltaTable(warehouse / "block_groups").version() == version
    assert stored(warehouse) == {DC: ("2020", HERE), MARYLAND: ("2020", THERE)}


def test_the_latest_load_gives_an_id_its_shape(load, save, warehouse):
    whole, clipped = save("a.parquet", [HERE, THERE], GEOID20=[DC, MARYLAND]), HERE.buffer(-0.001).normalize()
    load(whole)
    load(save("b.parquet", [clipped], GEOID20=[DC]))
    assert stored(warehouse)[DC] == ("2020", clipped)
    load(whole)
    assert stored(warehouse)[DC] == ("2020", HERE)


@pytest.mark.parametrize("columns", [{"GEOID10": [MARYLAND]}, {"GEOID": ["110010001012"]}])
def test_another_vintage_needs_replace_even_if_only_its_ids_show_it(load, save, warehouse, columns):
    load(save("a.parquet", [HERE], GEOID20=[DC]))
    other = save("b.parquet", [HERE], **columns)
    code, _, error = load(other)
    assert (code, "--replace" in error, list(stored(warehouse))) == (2, True, [DC])
    assert load(other, "--replace")[0] == 0
    assert [list(stored(warehouse))] == list(columns.values())


def test_an_assumed_vintage_is_said_and_nothing_is_added_to_it_until_it_is_stated(load, save, hyperlocal, warehouse):
    silent, stated = save("a.parquet", [HERE], GEOID=[DC]), save("b.parquet", [THERE], GEOID20=[MARYLAND])
    assert "a.parquet states no vintage" in load(silent, stated)[2]
    assert "state no vintage, and are taken to be of one census" in load(silent)[2]
    publish(Warehouse(warehouse), 1)
    assert "boundaries vintage YEAR" in load(stated)[2]

    assert hyperlocal("boundaries", "vintage", 2021, "--warehouse", warehouse)[0] == 0

    assert (load(stated)[0], Warehouse(warehouse).latest().vintage) == (0, "2020")
    assert stored(warehouse) == {DC: ("2020", HERE), MARYLAND: ("2020", THERE)}
    assert hyperlocal("boundaries", "vintage", 2010, "--warehouse", warehouse)[0] == 2
    assert "Give their --vintage" in load(save("c.parquet", [box(0, 0, 1, 1)], GEOID=["510010001001"]))[2]


def test_loading_the_same_files_with_a_vintage_states_it(load, save, warehouse):
    load(silent := save("a.parquet", [HERE], GEOID=[DC]))
    publish(Warehouse(warehouse), 1)
    assert (load(silent, "--vintage", 2010)[0], Warehouse(warehouse).latest().vintage) == (0, "2010")


def test_the_cartographic_files_of_2000_pad_their_tracts_on_the_right(load, save, warehouse):
    ids = {"STATE": ["06"] * 3, "COUNTY": ["001"] * 3, "TRACT": ["4001", "403501", "4001"], "BLKGROUP": ["1"] * 3}
    island = box(-77.04, 38.9, -77.03, 38.91)
    assert load(save("bg06_d00.shp", [HERE, THERE, island], **ids))[0] == 0
    assert stored(warehouse) == {
        "060014001001": ("2000", HERE.union(island).normalize()),
        "060014035011": ("2000", THERE),
    }


def test_reading_and_refusing_leave_no_warehouse_behind(load, save, warehouse):
    assert len(boundaries_to_store([save("a.parquet", [HERE], GEOID=[DC])], Warehouse(warehouse)).table) == 1
    assert load(save("tracts.parquet", [HERE], GEOID=[DC[:11]]))[0] == 2
    assert not warehouse.exists()


@pytest.fixture
def bureau(hyperlocal, warehouse, tmp_path, monkeypatch):
    """A local server. `replies` lists the status and body of a path's next responses; the last one repeats."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))
    replies, asked = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            waiting = replies.get(self.path, [(404, b"")])
            status, body = waiting.pop(0) if len(waiting) > 1 else waiting[0]
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    def download(*arguments):
        mirror = f"http://127.0.0.1:{server.server_port}"
        return hyperlocal("boundaries", "download", *arguments, "--warehouse", warehouse, "--mirror", mirror)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield SimpleNamespace(replies=replies, asked=asked, download=download)
        server.shutdown()


def zipped(shapefile):
    with open(shutil.make_archive(shapefile.parent, "zip", shapefile.parent), "rb") as archive:
        return archive.read()


def test_downloads_are_retried_stored_and_cached(bureau, save, warehouse):
    dc = zipped(save("dc/tl_2023_11_bg.shp", [HERE], GEOID=[DC]))
    maryland = zipped(save("md/tl_2023_24_bg.shp", [THERE], GEOID=[MARYLAND]))
    bureau.replies["/TIGER2023/BG/tl_2023_11_bg.zip"] = [(503, b""), (200, b"<html>Busy"), (200, dc[:99]), (200, dc)]
    bureau.replies["/TIGER2023/BG/tl_2023_24_bg.zip"] = [(200, maryland)]
    code, _, progress = bureau.download("--year", 2023, "--states", "dc", "24")
    assert (code, "tl_2023_24_bg.zip (2 of 2)" in progress) == (0, True)
    assert stored(warehouse) == {DC: ("2020", HERE), MARYLAND: ("2020", THERE)}
    assert bureau.download("--year", 2023, "--states", "MD,DC")[0] == 0
    assert len(bureau.asked) == 5


@pytest.mark.parametrize(
    ("year", "state", "asked", "message"),
    [
        (2000, "CA", ["/TIGER2010/BG/2000/tl_2010_06_bg00.zip"], "The server has no tl_2010_06_bg00.zip"),
        (2010, "6", ["/TIGER2010/BG/2010/tl_2010_06_bg10.zip"] * 4, "Could not download"),
        (2005, "CA", [], "no block groups to download for 2005"),
        (2020, "../x", [], "is not a state"),
    ],
)
def test_a_failed_download_says_why(bureau, warehouse, year, state, asked, message):
    bureau.replies["/TIGER2010/BG/2010/tl_2010_06_bg10.zip"] = [(500, b"")]
    code, _, error = bureau.download("--year", year, "--states", state)
    assert (code, message in error, bureau.asked, warehouse.exists()) == (2, True, asked, False)
