"""Keys one address at a time, as a bidder must."""

import hmac
import re
from socket import AF_INET, AF_INET6, inet_ntoa, inet_ntop, inet_pton
from typing import Any

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.identity.spellings import NAT64, SIX_TO_FOUR, plain_address
from hyperlocal_spark.settings.logs import UpstreamHash

# From the ranges set aside for documentation.
TEST_TEXTS = (
    *("203.0.113.7", "::ffff:203.0.113.7", "203.0.113.0/24", "2001:DB8:1:2:3:4:5:6", "2001:db8:1::/48"),
    "0123456789ABCDEF0123456789ABCDEF",
)

_V4_IN_V6 = bytes(10) + b"\xff\xff"
_NETWORK_LENGTHS, _HOST_LENGTHS = ("24", "48", "56"), ("32", "64", "128")
_is_hexadecimal = re.compile("[0-9a-fA-F]+").fullmatch


class Keyer:
    """The reference for the daily job, which keys them in bulk."""

    def __init__(self, secret: bytes, upstream_hash: UpstreamHash | None = None) -> None:
        self._secret, self._upstream_hash = secret, upstream_hash

    def key(self, name: str) -> int:
        return int.from_bytes(hmac.digest(self._secret, name.encode(errors="replace"), "sha256")[:8], signed=True)

    def names(self, text: str) -> tuple[str, ...]:
        """The canonical texts to try in turn."""
        text = text.strip()
        address, slash, length = text.partition("/")
        try:
            packed = inet_pton(AF_INET6 if ":" in address else AF_INET, address)
        except OSError, ValueError:
            if (plain := plain_address(text)) != text:
                return self.names(plain)
            return (text.lower() if _is_hexadecimal(text) else text,)
        if len(packed) > 4 and not slash and packed.startswith((NAT64, SIX_TO_FOUR)):
            return self.names(plain_address(address))
        if packed.startswith(_V4_IN_V6):
            packed = packed[12:]
            address = inet_ntoa(packed)
        if len(packed) == 4:
            name, prefix = address, address[: address.rindex(".")] + ".0/24"
        else:
            name = inet_ntop(AF_INET6, packed[:8] + bytes(8)) + "/64"
            prefix = inet_ntop(AF_INET6, packed[:6] + bytes(10)) + "/48"
        if slash and length not in _HOST_LENGTHS:
            return (prefix,) if length in _NETWORK_LENGTHS else ()
        if self._upstream_hash:
            name = self._upstream_hash.of(address if len(packed) == 4 else inet_ntop(AF_INET6, packed))
        return name, prefix

    def test_keys(self) -> list[int]:
        return [self.key(self.names(text)[0]) for text in TEST_TEXTS]


def describe_keying(secret: bytes, upstream_hash: UpstreamHash | None) -> dict[str, Any]:
    """What a run records so that an export, which has no secret, can tell a bidder how to make keys."""
    upstream = upstream_hash and {
        "algorithm": upstream_hash.algorithm,
        "salt_position": upstream_hash.salt_position if upstream_hash.salt else None,
    }
    return {"upstream_hash": upstream, "test_keys": Keyer(secret, upstream_hash).test_keys()}


def keyer_for(manifest: dict[str, Any], secret: bytes, salt: bytes) -> Keyer:
    upstream = manifest["key"]["upstream_hash"]
    keyer = Keyer(secret, upstream and UpstreamHash(upstream["algorithm"], salt, upstream["salt_position"] or "before"))
    if not manifest["key"]["test_vectors"]:
        raise ValueError("the manifest has no test vectors")
    for vector in manifest["key"]["test_vectors"]:
        if keyer.key(keyer.names(vector["given"])[0]) != int(vector["ip_key"]):
            raise InputError(
                f"The snapshot was made with another secret{' or salt' if upstream else ''}. "
                "Give the one that the daily job has, without a final line break."
            )
    return keyer
