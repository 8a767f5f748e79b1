"""The secret, and the keyed hashes made with it."""

import hashlib
import hmac
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import ArrayLike, NDArray

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime.storage import read_bytes

SHA256_BLOCK = 64


@dataclass(frozen=True)
class Key:
    """Reaches executors inside pickled functions, and so appears in no plan, property or log."""

    secret: bytes = field(repr=False)

    @cached_property
    def fingerprint(self) -> str:
        """Tells two secrets apart. Slow to compute, so that it is a poor way to test guesses."""
        return hashlib.pbkdf2_hmac("sha256", self.secret, b"hyperlocal fingerprint", 200_000)[:8].hex()

    def of_texts(self, texts: Iterable[bytes]) -> NDArray[np.int64]:
        """The first 8 bytes of HMAC-SHA256 of each text, as a big-endian signed integer."""
        # Hashing the two pads once is twice as fast as the hmac module, which the tests compare with.
        secret = self.secret if len(self.secret) <= SHA256_BLOCK else hashlib.sha256(self.secret).digest()
        inner, outer = (
            hashlib.sha256(bytes(byte ^ pad for byte in secret.ljust(SHA256_BLOCK, b"\0"))).copy for pad in (0x36, 0x5C)
        )
        digests = []
        for text in texts:
            first, second = inner(), outer()
            first.update(text)
            second.update(first.digest())
            digests.append(second.digest())
        return np.frombuffer(b"".join(digests), ">i8")[::4].astype(np.int64)

    def of_text(self, text: str) -> int:
        return int(self.of_texts([text.encode()])[0])

    def of_pairs(self, first: ArrayLike, second: ArrayLike) -> NDArray[np.int64]:
        """A keyed hash of two integers: half of one AES block, which costs nanoseconds where HMAC costs hundreds."""
        blocks = np.column_stack(np.broadcast_arrays(first, second)).astype("<i8", copy=False)
        cipher = Cipher(algorithms.AES(hmac.digest(self.secret, b"hyperlocal pairs", "sha256")), modes.ECB())
        return np.frombuffer(cipher.encryptor().update(blocks.tobytes()), "<i8")[::2].copy()


def load_key(key_file: str | None = None) -> Key:
    """The secret from `key_file`, less its final line break, or else from `HYPERLOCAL_KEY`."""
    if key_file is None:
        secret = os.environ.get("HYPERLOCAL_KEY", "").encode()
    else:
        try:
            secret = read_bytes(key_file).rstrip(b"\r\n")
        except OSError:
            # The name is not quoted: the secret itself may have been passed by mistake.
            raise InputError("Cannot read --key-file. Give the path or URI of a file that holds the secret.") from None
    if not secret:
        raise InputError(
            "There is no secret to key the IPs with. Set HYPERLOCAL_KEY or give --key-file; "
            "`openssl rand -hex 32` makes one."
        )
    return Key(secret)
