"""Third-party databases: the paper's of which IPs are cellular, and lists of relays and VPNs."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.ingest.address_keys import address_keys
from hyperlocal_spark.ingest.ip_databases.ip_tables import file_name
from hyperlocal_spark.ingest.ip_databases.ranges import Ranges, flatten, read_database, read_networks
from hyperlocal_spark.ingest.screening.enumerations import CELLULAR
from hyperlocal_spark.runtime.progress import log
from hyperlocal_spark.settings.logs import UpstreamHash

COLUMNS = {"connection_type": ("connection_type", "traits.connection_type", "conn_type", "connection", "type")}


@dataclass(frozen=True)
class ConnectionTypes:
    ranges: Ranges | None  # 1 where cellular. None for a table by hashed IP.
    cellular_keys: NDArray[np.int64]  # Sorted.

    def is_cellular(
        self, version: NDArray[np.int8], number: NDArray[np.uint64], ip_key: NDArray[np.int64]
    ) -> NDArray[np.bool_]:
        """`version` is 4, 6, or 0 if hashed; `number` is the IPv4 address, or the upper half of the IPv6 one."""
        cellular = self.ranges.find(version, number) == 1 if self.ranges else np.zeros(len(ip_key), bool)
        if len(self.cellular_keys):
            cellular |= self.cellular_keys.take(np.searchsorted(self.cellular_keys, ip_key), mode="clip") == ip_key
        return cellular


def load_shared_networks(paths: Sequence[str | Path]) -> Ranges:
    """1 where listed."""
    networks = pl.concat(map(read_networks, paths))
    return flatten(networks, np.ones(len(networks)))


def load_connection_types(
    paths: Sequence[str | Path], key: Key, upstream_hash: UpstreamHash | None = None
) -> ConnectionTypes:
    """From .mmdb files, or CSV or Parquet tables by network or by hashed IP.

    A hashed IP cannot be found in a network. With `upstream_hash` it is found among the single IPv4 addresses listed.
    """
    table = pl.concat((read_database(path, COLUMNS) for path in paths), how="diagonal_relaxed")
    if {"ip_hash", "version"} <= set(table.columns):
        raise InputError("graph.connection_types mixes networks and hashed IPs. Give files of one kind.")
    cellular = table["connection_type"].str.to_lowercase().str.contains(CELLULAR).fill_null(False)
    if not cellular.any():
        log.warning("%s calls no address cellular.", ", ".join(map(file_name, paths)))
    if "ip_hash" in table.columns:
        return ConnectionTypes(None, _sorted_keys(address_keys(table["ip_hash"].filter(cellular), key, hashed=True)))
    singles = table.filter(cellular & (upstream_hash is not None), version=4, length=32)["first"]
    addresses = [socket.inet_ntoa(number.to_bytes(4)) for number in singles]
    keys = _sorted_keys(address_keys(addresses, key, upstream_hash)) if addresses else np.empty(0, np.int64)
    return ConnectionTypes(flatten(table, cellular.to_numpy()), keys)


def _sorted_keys(addresses: pl.DataFrame) -> NDArray[np.int64]:
    return addresses["ip_key"].drop_nulls().unique().sort().to_numpy()
