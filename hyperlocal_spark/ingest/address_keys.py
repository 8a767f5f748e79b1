"""Addresses as logs spell them -> keys."""

import ipaddress
from collections.abc import Iterable

import polars as pl
import pyarrow.compute as pc

from hyperlocal_spark.identity.addresses import parse_addresses, standard_spelling
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.identity.spellings import MAY_BE_DRESSED, plain_address
from hyperlocal_spark.ingest.screening.outcomes import Outcome
from hyperlocal_spark.settings.logs import UpstreamHash

DIGEST = r"^(?:[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{64})$"
MAX_LENGTH = 256

# IANA's special-purpose blocks that the public Internet does not route to a subscriber.
RESERVED_V4 = (
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24"),
    *("192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24"),
    "224.0.0.0/3",
)
RESERVED_V6 = ("::/3", "4000::/2", "8000::/1", "2001::/23", "2001:db8::/32", "3fff::/20")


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
    addresses = _parse(given if hashed else _first_usable(given), hashed)
    usable = pl.col("outcome") == Outcome.USED
    names = addresses.select(ip=pl.when(usable).then("canonical"), prefix=pl.when(usable).then("prefix"))
    if upstream_hash is not None:
        raw = addresses.select(pl.when(usable & (pl.col("version") > 0)).then("address")).to_series()
        digests = pl.Series([text and upstream_hash.of(standard_spelling(text)) for text in raw], dtype=pl.String)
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


def _first_usable(texts: pl.Series) -> pl.Series:
    """Of a list, such as a proxy forwards, the first that makes a node; else its first."""
    lists = texts.str.contains(",", literal=True).arg_true()
    if lists.is_empty():
        return texts
    hops = pl.DataFrame({"row": lists, "hop": texts[lists].str.head(MAX_LENGTH).str.split(",")}).explode("hop")
    is_usable = _parse(hops["hop"].alias("text"), hashed=False)["outcome"] == Outcome.USED
    chosen = pl.concat([hops.filter(is_usable), hops]).unique("row", keep="first")
    return texts.clone().scatter(chosen["row"], chosen["hop"])


def _parse(texts: pl.Series, hashed: bool) -> pl.DataFrame:
    texts = texts.str.strip_chars()
    if not hashed and len(dressed := texts.str.contains(MAY_BE_DRESSED).arg_true()):
        texts = texts.scatter(dressed, pl.Series(map(plain_address, texts[dressed])))
    text, lower = pl.col("text"), pl.col("text").str.to_lowercase()
    rows = texts.to_frame().with_columns(
        network=text.str.contains(r"/(?:24|48|56)$").fill_null(False) & (not hashed),
        spelt=pl.when(not hashed).then(text.str.replace(r"/(?:24|32|48|56|64|128)$", "")),
    )
    is_hash = text.str.len_bytes().is_between(1, MAX_LENGTH) if hashed else lower.str.contains(DIGEST)
    hash_text = pl.when(lower.str.contains("^[0-9a-f]+$")).then(lower).otherwise(text)
    parsed = rows.hstack(parse_addresses(rows["spelt"]))
    return parsed.with_columns(pl.coalesce("canonical", pl.when(is_hash).then(hash_text))).with_columns(
        outcome=_outcome()
    )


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
