import hashlib
import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.ingest.address_keys import address_keys
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.settings.logs import UpstreamHash


@pytest.mark.parametrize(
    ("given_as", "canonical", "prefix"),
    [
        (" 23.0.113.7\t", "23.0.113.7", "23.0.113.0/24"),
        ("::FFFF:23.0.113.7", "23.0.113.7", "23.0.113.0/24"),
        ("::ffff:1700:7107", "23.0.113.7", "23.0.113.0/24"),
        ("2600:0DB8:0001:0002:a:b:c:d", "2600:db8:1:2::/64", "2600:db8:1::/48"),
        ("2600:0:0:1::5", "2600:0:0:1::/64", "2600::/48"),
        ("23.0.113.7:51000", "23.0.113.7", "23.0.113.0/24"),
        ("[2600:0:0:1::5]:443", "2600:0:0:1::/64", "2600::/48"),
        ("unknown, 10.0.0.1, 23.0.113.7:80, 24.0.0.1", "23.0.113.7", "23.0.113.0/24"),
        ("192.168.1.4,2600:0:0:1::5", "2600:0:0:1::/64", "2600::/48"),
        ("64:ff9b::23.0.113.7", "23.0.113.7", "23.0.113.0/24"),  # RFC 6052
        ("2002:1700:7107:1::9", "23.0.113.7", "23.0.113.0/24"),  # RFC 3056
        ("AB" * 20, "ab" * 20, None),
    ],
)
def test_an_address_is_keyed_by_its_canonical_text(key, given_as, canonical, prefix):
    keys = address_keys([given_as], key).select("outcome", "ip_key", "prefix_key")
    assert keys.rows() == [(Outcome.USED, key.of_text(canonical), prefix and key.of_text(prefix))]


@pytest.mark.parametrize(
    ("outcome", "texts"),
    [
        (Outcome.NO_IP, [None, "", "  "]),
        (Outcome.BAD_IP, ["unknown", "1.2.3", "256.1.1.1", "010.1.1.1", "2600::1::1", "ab" * 17, "a:\0", "1.2.3.4/8"]),
        (
            Outcome.PRIVATE_IP,
            ["10.1.2.3", "100.64.0.1", "203.0.113.7", "255.255.255.255", "::1", "fe80::1", "::ffff:192.168.0.1"],
        ),
    ],
)
def test_what_is_not_a_public_address_gets_no_key(key, outcome, texts):
    assert address_keys(texts, key).select("outcome", "ip_key").rows() == [(outcome, None)] * len(texts)


@given(st.lists(st.ip_addresses(network="2600::/12") | st.ip_addresses(network="23.0.0.0/8")))
def test_canonical_text_agrees_with_the_standard_library(key, addresses):
    texts = [str(each if each.version == 4 else ipaddress.ip_network((each, 64), strict=False)) for each in addresses]
    found = address_keys([each.exploded for each in addresses], key)["ip_key"]
    assert found.to_list() == [key.of_text(text) for text in texts]


@given(st.lists(st.sampled_from(["0", "0", "10", "abcd"]), min_size=7, max_size=7))
def test_runs_of_zeros_are_left_out_as_the_standard_library_does(key, groups):
    address = ipaddress.ip_address(":".join(["2600", *groups]))
    expected = tuple(key.of_text(str(ipaddress.ip_network((address, bits), strict=False))) for bits in (64, 48))
    assert address_keys([address.exploded], key).select("ip_key", "prefix_key").row(0) == expected
    salted = UpstreamHash("md5", b"")
    assert address_keys([address.exploded], key, salted)["ip_key"][0] == key.of_text(salted.of(str(address)))


def test_a_raw_address_meets_its_upstream_hash(key):
    digest = hashlib.sha1(b"salt23.0.113.7").hexdigest().upper()
    raw, hashed = address_keys(["23.0.113.7", digest], key, UpstreamHash("sha1", b"salt"))["ip_key"]
    assert raw == hashed == key.of_text(digest.lower())


def test_a_declared_hash_may_be_any_text_and_keeps_its_case_unless_hexadecimal(key):
    found = address_keys([" q1Z+/x== ", "AB12"], key, hashed=True)["ip_key"]
    assert found.to_list() == [key.of_text("q1Z+/x=="), key.of_text("ab12")]
