import ipaddress
import json

import maxminddb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.ingest.ip_databases.mmdb import read_children
from hyperlocal_spark.ingest.ip_databases.ranges import NOT_FOUND, load_ranges


def look_up(path, columns, addresses):
    ranges, values = load_ranges(path, columns)
    version = np.array([address.version for address in addresses], np.int8)
    number = np.array([int.from_bytes(address.packed[:8]) for address in addresses], np.uint64)
    return [None if row == NOT_FOUND else values.row(row) for row in ranges.find(version, number).tolist()]


def around(networks):
    """Each network's ends, and the addresses just outside them."""
    for network in networks:
        step = 1 if network.version == 4 else 1 << 64
        for number in (int(network[0]) - step, int(network[0]), int(network[-1]), int(network[-1]) + step):
            yield type(network[0])(number % 2**network.max_prefixlen)


def networks_of(kind, starts, longest):
    return st.builds(lambda *pair: kind(pair, strict=False), st.sampled_from(starts), st.integers(0, longest))


NETWORKS = networks_of(ipaddress.IPv4Network, [0, 0x47000100, 0x470001FF, 2**32 - 1], 32) | networks_of(
    ipaddress.IPv6Network, [0x2601 << 112, 0x2601_0000_0000_00FF << 64, 2**128 - 1], 64
)


@given(st.lists(NETWORKS, min_size=1, max_size=12, unique=True))
def test_the_most_specific_network_wins(tmp_path_factory, networks):
    path = tmp_path_factory.getbasetemp() / "ranges.csv"
    path.write_text("network,name\n" + "".join(f"{network},{network}\n" for network in networks))
    addresses = list(around(networks))
    holding = ([network for network in networks if address in network] for address in addresses)
    expected = [(str(max(own, key=lambda network: network.prefixlen)),) if own else None for own in holding]
    assert look_up(path, {"name": ["name"]}, addresses) == expected


def test_a_geoip_table_gives_several_values(tmp_path):
    path = tmp_path / "city.csv"
    path.write_text("network,geoname_id,latitude,longitude\n71.0.0.0/16,1,38.9,-77.0\n71.0.1.0/24,2,,\n")
    columns = {"lat": ["latitude", "location.latitude"], "lon": ["longitude", "location.longitude"]}
    addresses = [ipaddress.ip_address(text) for text in ("71.0.0.9", "71.0.1.9", "72.0.0.9")]
    assert look_up(path, columns, addresses) == [("38.9", "-77.0"), (None, None), None]


def test_an_mmdb_is_read_as_maxminds_own_reader_reads_it(public_data):
    path = public_data / "connection_type" / "GeoIP2-Connection-Type-Test.mmdb"
    with maxminddb.open_database(path) as reader:
        addresses = list(around(network for network, _ in reader))
        expected = [(record["connection_type"],) if (record := reader.get(address)) else None for address in addresses]
    assert len(addresses) >= 4 * len(json.loads(path.with_suffix(".json").read_text()))
    assert look_up(path, {"type": ["traits.missing", "connection_type"]}, addresses) == expected


@pytest.mark.parametrize(
    ("bits", "node", "records"),
    [
        (24, "123456abcdef", [0x123456, 0xABCDEF]),
        (28, "12345679abcdef", [0x7123456, 0x9ABCDEF]),
        (32, "1234567890abcdef", [0x12345678, 0x90ABCDEF]),
    ],
)
def test_every_record_size_of_an_mmdb_is_read(bits, node, records):
    assert read_children(bytes.fromhex(node), 1, bits).tolist() == [records]
