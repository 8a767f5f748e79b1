"""The MaxMind database, as MaxMind's own reader sees it."""

import json
from ipaddress import IPv4Address, IPv6Address, ip_network
from pathlib import Path

import maxminddb
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.address_keys import address_keys
from hyperlocal_spark.lookup import Lookup
from hyperlocal_spark.serving.export import export_lookup
from hyperlocal_spark.serving.mmdb import encoding
from hyperlocal_spark.serving.mmdb.naming import Naming, name_networks
from tests.bids import bid, save_logs
from tests.warehouse.invented import (
    CARRIER,
    ELSEWHERE,
    HOME,
    KEY,
    LARGE,
    NETWORK,
    OFFICE,
    SMALL,
    answer,
    files_under,
    october,
    publish,
    result,
)

MODES = (maxminddb.MODE_MMAP_EXT, maxminddb.MODE_MEMORY)  # In C, and in Python.


def export(warehouse, out, seen, fallback=None):
    names = name_networks(address_keys(seen, KEY), hashed_upstream=False)
    naming = Naming(KEY, in_logs=lambda since: [names], fallback=fallback and str(fallback))
    return export_lookup(warehouse, str(out), file_format="mmdb", naming=naming)


def latest(out):
    return out / json.loads((out / "latest.json").read_text())["snapshot"]


def areas(snapshot, *ips):
    with maxminddb.open_database(f"{snapshot}/hyperlocal.mmdb") as database:
        return [(database.get(ip) or {}).get("area_id") for ip in ips]


v4 = st.builds(
    lambda net, host: IPv4Address(0x18000000 + net * 256 + host),
    st.integers(0, 3),
    st.sampled_from([0, 1, 2, 128, 255]),
)
v6 = st.builds(
    lambda net, sub: IPv6Address((0x2601 << 48 | net << 16 | sub) << 64 | 9),
    st.integers(0, 3),
    st.sampled_from([0, 1, 65535]),
)
rows = st.tuples(
    v4 | v6, st.booleans(), st.sampled_from([SMALL, LARGE[:11], SMALL[:5], None]), st.sampled_from([0.5123, 1.0, None])
)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(rows, max_size=30), st.lists(v4 | v6, min_size=10))
def test_it_gives_what_lookup_gives(warehouse, tmp_path_factory, rows, others):
    def canonical(ip, as_prefix):
        return (
            str(ip)
            if ip.version == 4 and not as_prefix
            else str(ip_network((ip, {4: 24, 6: 48}[ip.version] if as_prefix else 64), False))
        )

    lookup = {canonical(ip, as_prefix): rest for ip, as_prefix, *rest in rows}
    publish(warehouse, result(1, lookup=[answer(name, *rest) for name, rest in lookup.items()]))
    out, seen = tmp_path_factory.mktemp("exports"), [str(ip) for ip, *_ in rows]
    by_keys = Lookup(export_lookup(warehouse, str(out / "keys")).location, KEY.secret)
    asked = [
        *seen,
        *map(str, others),
        *(f"{form}{ip}" for ip in others if ip.version == 4 for form in ("::ffff:", "64:ff9b::")),
    ]
    asked += [str(IPv6Address(0x2002 << 112 | int(ip) << 80)) for ip in others if ip.version == 4]

    for made in (export(warehouse, out / "mmdb", seen), export(warehouse, out / "mmdb", [])):  # Then from itself.
        assert (made.manifest["unnamed"], made.manifest["rows"]) == (0, len(lookup))
        for mode in MODES:
            with maxminddb.open_database(f"{made.location}/hyperlocal.mmdb", mode) as database:
                for ip in asked:
                    record, expected = database.get(ip) or {}, by_keys.get(ip)
                    assert (tuple(map(record.get, expected._fields)) if expected else record.get("area_id")) == expected


values = st.recursive(
    st.booleans()
    | st.integers(-(2**31), 2**64 - 1)
    | st.floats(allow_nan=False)
    | st.text()
    | st.sampled_from([28, 29, 284, 285, 65_820, 65_821]).map("x".__mul__),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(values, st.sampled_from([0, 2047, 2048, 526_335, 526_336]))
def test_values_and_pointers_decode_as_they_were(value, offset):
    data = bytes(offset) + encoding.encode(value)
    assert maxminddb.decoder.Decoder(data + encoding.pointer(offset)).decode(len(data))[0] == value


def test_a_record_has_the_areas_centre_and_a_radius_that_covers_it(warehouse, tmp_path):
    publish(warehouse, result(1, lookup=[answer(OFFICE, LARGE, expires=october(9)) | {"radius_m": 1500.0}]))
    with maxminddb.open_database(
        f"{export(warehouse, tmp_path / 'out', [OFFICE]).location}/hyperlocal.mmdb"
    ) as database:
        assert database.get(OFFICE) == {
            "level": "block_group",
            "area_id": LARGE,
            "geoid": LARGE,
            "confidence": 0.9,
            "radius_m": 1500.0,
            "source": "observed",
            "expires": "2026-10-09",
            "location": {"latitude": 40.0, "longitude": -74.0, "accuracy_radius": 3},  # 1.5 km, and 0.8 of the area.
        }
    with pytest.raises(InputError, match="is a MaxMind database"):
        Lookup(tmp_path / "out", KEY.secret)


def test_the_fallback_fills_all_else_and_is_marked(warehouse, public_data, tmp_path):
    theirs = public_data / "connection_type/GeoIP2-Connection-Type-Test.mmdb"
    ours = [answer("1.0.1.7", SMALL), answer("1.0.1.8", None), answer("1.0.0.0/24", LARGE), answer("1.0.0.9", None)]
    publish(warehouse, result(1, lookup=ours))
    made = export(warehouse, tmp_path / "out", ["1.0.1.7", "1.0.1.8", "1.0.0.9"], theirs)
    assert areas(made.location, "1.0.1.7", "1.0.0.3") == [SMALL, LARGE]
    with (
        maxminddb.open_database(theirs) as before,
        maxminddb.open_database(f"{made.location}/hyperlocal.mmdb") as after,
    ):
        edges = [str(network[end]) for network, _ in before for end in (0, -1)]
        for ip in {"1.0.1.8", "1.0.0.9", *edges} - {"1.0.0.0", "1.0.0.255"}:
            assert after.get(ip) == before.get(ip) | {"source": "fallback"}
        assert after.get("9.9.9.9") is None
    with pytest.raises(InputError, match="one of our own exports"):
        export(warehouse, tmp_path / "other", [], Path(made.location, "hyperlocal.mmdb"))


def test_addresses_come_from_the_logs_of_those_who_consent_and_stay_private(spark, warehouse, hyperlocal, tmp_path):
    shy, gone, out = "25.0.0.1", "26.0.0.1", tmp_path / "out"
    lookup = [answer(ip, SMALL, expires=october(20)) for ip in (HOME, shy, gone)] + [
        answer(CARRIER, None, expires=october(9))
    ]
    lookup += [answer(OFFICE, LARGE, expires=october(20)), answer(NETWORK, ELSEWHERE, expires=october(20))]
    publish(warehouse, 1, 2, result(3, lookup=lookup))
    save_logs(tmp_path / "logs/2026-10-02", [bid("desk", OFFICE, 5, day=october(2))])
    today = [("phone", HOME, 0), ("phone", CARRIER, 0), ("shy", shy, 0), ("shy", "27.0.0.1", 1)]
    save_logs(tmp_path / "logs/2026-10-03", [bid(device, ip, 5, day=october(3), lmt=lmt) for device, ip, lmt in today])
    where = ("--warehouse", warehouse.uri)
    assert "Give --logs" in hyperlocal("export", *where, "--out", out, "--format", "mmdb")[2]

    code, printed, error = hyperlocal(
        "export", *where, "--out", out, "--format", "mmdb", "--logs", tmp_path / "logs/{date}"
    )

    assert (code, "could not be named: 2." in printed) == (0, True), error
    assert areas(latest(out), HOME, OFFICE, CARRIER, "24.10.20.77", shy) == [SMALL, LARGE, None, ELSEWHERE, None]
    assert {path.stat().st_mode & 0o077 for path in (latest(out), *latest(out).iterdir())} == {0}
    assert HOME not in printed + error + (latest(out) / "manifest.json").read_text()

    assert hyperlocal("forget", HOME, *where, "--exports", out)[0] == 0
    assert (areas(latest(out), HOME, OFFICE), len(files_under(out))) == ([ELSEWHERE, LARGE], 3)

    for as_of, files in ((october(19), 3), (october(20), 0)):
        hyperlocal("prune", *where, "--exports", out, "--as-of", as_of)
        assert len(files_under(out)) == files
