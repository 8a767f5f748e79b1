"""Addresses as logs spell them -> canonical text -> keys."""

import ipaddress
import socket
from collections.abc import Iterable

import polars as pl
import pyarrow.compute as pc

from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.runtime.indexing import positions_in
from hyperlocal_spark.settings.logs import UpstreamHash

OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
IPV4 = rf"^{OCTET}(?:\.{OCTET}){{3}}$"
DIGEST = r"^(?:[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{64})$"
MAX_LENGTH = 256

# IANA's special-purpose blocks that the public Internet does not route to a subscriber.
RESERVED_V4 = (
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24"),
    *("192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24"),
    "224.0.0.0/3",
)
RESERVED_V6 = ("::/3", "4000::/2", "8000::/1", "2001::/23", "2001:db8::/32", "3fff::/20")
V4_IN_V6 = bytes(10) + b"\xff\xff"
HEXADECIMAL = pl.Series([f"{group:x}" for group in range(2**16)])


def address_keys(
    texts: Iterable[str | None], key: Key, upstream_hash: UpstreamHash | None = None, hashed: bool = False
) -> pl.DataFrame:
    """One row for each text. `hashed` says that all were hashed upstream, whatever they look like.

    outcome              USED, or why the text makes no node
    ip_key, prefix_key   of the address and of its /24 or /48; a hashed address has no prefix
    bare                 its host bits are zero, as truncation leaves them
    network              it was written as a network, and so is truncated for sure
    version, number      4, 6 or 0 if hashed; the IPv4 address, or the upper half of the IPv6 one
    """
    given = pl.Series("text", texts if isinstance(texts, pl.Series) else list(texts), pl.String)
    addresses = _parse(given.str.strip_chars(), hashed).with_columns(outcome=_outcome())
    usable = pl.col("outcome") == Outcome.USED
    names = addresses.select(ip=pl.when(usable).then("canonical"), prefix=pl.when(usable).then("prefix"))
    if upstream_hash is not None:
        raw = addresses.select(pl.when(usable & (pl.col("version") > 0)).then("address")).to_series()
        digests = pl.Series([text and upstream_hash.of(_standard(text)) for text in raw], dtype=pl.String)
        names = names.with_columns(ip=pl.coalesce(digests, "ip"))
    return addresses.select(
        "outcome",
        "bare",
        "network",
        "version",
        "number",
        ip_key=_keyed(names["ip"], key),
        prefix_key=_keyed(names["prefix"], key),
    )


def _parse(texts: pl.Series, hashed: bool) -> pl.DataFrame:
    text = pl.col("text")
    lower = text.str.to_lowercase()
    rows = texts.to_frame().with_columns(
        network=text.str.contains(r"/(?:24|48|56)$") & (not hashed),
        address=pl.when(not hashed).then(text.str.replace(r"/(?:24|32|48|56|64|128)$", "")),
    )
    rows = rows.hstack(_parse_v6(rows["address"]))
    address = pl.coalesce("respelled", "address")
    rows = rows.with_columns(address=address, is_v4=address.str.contains(IPV4))
    dotted = pl.when("is_v4").then("address")
    rows = rows.with_columns(octets=dotted.str.split_exact(".", 3))
    octets = [pl.col("octets").struct[index] for index in range(4)]
    v4_number = pl.sum_horizontal(octet.cast(pl.UInt64) * 256 ** (3 - index) for index, octet in enumerate(octets))
    is_hash = text.str.len_bytes().is_between(1, MAX_LENGTH) if hashed else lower.str.contains(DIGEST)
    hash_text = pl.when(lower.str.contains("^[0-9a-f]+$")).then(lower).otherwise(text)
    return rows.select(
        "text",
        "address",
        network=pl.col("network").fill_null(False),
        version=pl.when("is_v4").then(4).when(pl.col("upper").is_not_null()).then(6).otherwise(0).cast(pl.Int8),
        number=pl.when("is_v4").then(v4_number).otherwise("upper").fill_null(0),
        bare=pl.coalesce(octets[3] == "0", "v6_bare", False),
        canonical=pl.coalesce(dotted, "v6_canonical", pl.when(is_hash).then(hash_text)),
        prefix=pl.coalesce(pl.concat_str(*octets[:3], pl.lit("0/24"), separator="."), "v6_prefix"),
    )


def _parse_v6(texts: pl.Series) -> pl.DataFrame:
    """The C library parses those that have a colon. An IPv4 address in IPv6's notation is `respelled`."""
    candidates = texts.to_frame().with_row_index("row").filter(texts.str.contains(":", literal=True))
    packed = pl.Series(map(_packed_v6, candidates[texts.name]), dtype=pl.Binary)
    is_v4 = packed.bin.starts_with(V4_IN_V6)
    upper = pl.when(~is_v4).then(packed.bin.slice(0, 8).bin.reinterpret(dtype=pl.UInt64, endianness="big"))
    lower = pl.lit(packed.bin.slice(8).bin.reinterpret(dtype=pl.UInt64, endianness="big"))
    parsed = candidates.with_columns(upper=upper).select(
        "upper",
        respelled=pl.when(is_v4).then(pl.concat_str((lower // 256**at % 256 for at in (3, 2, 1, 0)), separator=".")),
        v6_bare=(pl.col("upper") % 256 == 0) & (lower == 0),
        v6_canonical=_v6_network(64),
        v6_prefix=_v6_network(48),
    )
    rows = pl.int_range(len(texts), dtype=pl.UInt32, eager=True)
    return parsed.gather(positions_in(candidates["row"], rows))


def _packed_v6(text: str) -> bytes | None:
    try:
        return socket.inet_pton(socket.AF_INET6, text)
    except OSError, ValueError:
        return None


def _standard(address: str) -> str:
    return socket.inet_ntop(socket.AF_INET6, socket.inet_pton(socket.AF_INET6, address)) if ":" in address else address


def _v6_network(bits: int) -> pl.Expr:
    """As RFC 5952 spells it. The zeros at its end are the longest run, and so the one that is left out."""
    groups = (pl.lit(HEXADECIMAL).gather(pl.col("upper") // 2 ** (48 - at) % 2**16) for at in range(0, bits, 16))
    return pl.concat_str(groups, separator=":").str.replace("(:0)+$", "") + f"::/{bits}"


def _outcome() -> pl.Expr:
    return (
        pl.when(pl.col("text").fill_null("") == "")
        .then(Outcome.NO_IP)
        .when(pl.col("canonical").is_null())
        .then(Outcome.BAD_IP)
        .when(_is_in(4, RESERVED_V4) | _is_in(6, RESERVED_V6))
        .then(Outcome.PRIVATE_IP)
        .otherwise(Outcome.USED)
        .cast(pl.Int8)
    )


def _is_in(version: int, networks: Iterable[str]) -> pl.Expr:
    number, shift = pl.col("number"), 64 if version == 6 else 0
    blocks = map(ipaddress.ip_network, networks)
    inside = (number.is_between(int(block[0]) >> shift, int(block[-1]) >> shift) for block in blocks)
    return (pl.col("version") == version) & pl.any_horizontal(inside)


def _keyed(texts: pl.Series, key: Key) -> pl.Series:
    encoded = pc.dictionary_encode(texts.cast(pl.Binary).to_arrow())
    return pl.Series(key.of_texts(pl.Series(encoded.dictionary).to_list())).gather(pl.Series(encoded.indices))
