"""Addresses and networks as people spell them -> numbers and canonical text."""

import socket

import polars as pl

from hyperlocal_spark.runtime.indexing import positions_in

OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
IPV4 = rf"^{OCTET}(?:\.{OCTET}){{3}}$"
V4_IN_V6 = bytes(10) + b"\xff\xff"
HEXADECIMAL = pl.Series([f"{group:x}" for group in range(2**16)])


def parse_addresses(texts: pl.Series) -> pl.DataFrame:
    """One row for each text.

    address              the same, unless it is an IPv4 address in IPv6's notation, which is `respelled`
    version, number      4, 6 or 0 if it is no address; the IPv4 address, or the upper half of the IPv6 one
    bare                 its host bits are zero, as truncation leaves them
    canonical, prefix    the address or its /64, and its /24 or /48
    """
    address = pl.coalesce("respelled", "address")
    rows = _parse_v6(texts).with_columns(address=texts).with_columns(address=address, is_v4=address.str.contains(IPV4))
    dotted = pl.when("is_v4").then("address")
    octets = [pl.col("octets").struct[index] for index in range(4)]
    v4_number = pl.sum_horizontal(octet.cast(pl.UInt64) * 256 ** (3 - index) for index, octet in enumerate(octets))
    return rows.with_columns(octets=dotted.str.split_exact(".", 3)).select(
        "address",
        pl.col("respelled").is_not_null(),
        version=pl.when("is_v4").then(4).when(pl.col("upper").is_not_null()).then(6).otherwise(0).cast(pl.Int8),
        number=pl.when("is_v4").then(v4_number).otherwise("upper").fill_null(0),
        bare=pl.coalesce(octets[3] == "0", "v6_bare", False),
        canonical=pl.coalesce(dotted, "v6_canonical"),
        prefix=pl.coalesce(pl.concat_str(*octets[:3], pl.lit("0/24"), separator="."), "v6_prefix"),
    )


def spell_addresses(version: int, numbers: pl.Series) -> pl.Series:
    """Texts that `parse_addresses` gives these numbers for."""
    upper = pl.col("upper")
    dotted = pl.concat_str((upper // 256**at % 256 for at in (3, 2, 1, 0)), separator=".")
    return (
        numbers.to_frame("upper")
        .select(dotted if version == 4 else _v6_network(64).str.strip_suffix("/64"))
        .to_series()
    )


def standard_spelling(address: str) -> str:
    return socket.inet_ntop(socket.AF_INET6, socket.inet_pton(socket.AF_INET6, address)) if ":" in address else address


def _parse_v6(texts: pl.Series) -> pl.DataFrame:
    """The C library parses those that have a colon."""
    candidates = texts.to_frame("text").with_row_index("row").filter(texts.str.contains(":", literal=True))
    packed = pl.Series(map(_packed_v6, candidates["text"]), dtype=pl.Binary)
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


def _v6_network(bits: int) -> pl.Expr:
    """As RFC 5952 spells it. The zeros at its end are the longest run, and so the one that is left out."""
    groups = (pl.lit(HEXADECIMAL).gather(pl.col("upper") // 2 ** (48 - at) % 2**16) for at in range(0, bits, 16))
    return pl.concat_str(groups, separator=":").str.replace("(:0)+$", "") + f"::/{bits}"
