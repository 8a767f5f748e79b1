"""Lots that depend on what a row says, and so not on how the day is cut."""

import hashlib

import polars as pl


def draw(hashed_key: pl.Expr, purpose: str) -> pl.Expr:
    """A number in [0, 1) that depends on the key and the purpose alone."""
    return hashed_key.reinterpret(signed=False) * pl.lit(odd_number(purpose), pl.UInt64) // 2**32 / 2**32


def odd_number(purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(purpose.encode()).digest()[:8]) | 1
