"""The ways in which logs dress up one address. It needs no library, so that a bidder can afford it."""

import re
from socket import AF_INET6, inet_ntoa, inet_pton

DRESSED = re.compile(r"(\d+(?:\.\d+){3}):\d+|\[([^\]]+)\](?::\d+)?")  # With a port, or in brackets.
MASKED = re.compile(r"(\d+\.\d+\.\d+)\.[*xX]{1,3}")
NAT64, SIX_TO_FOUR = inet_pton(AF_INET6, "64:ff9b::")[:12], b"\x20\x02"
# Matches every text that `plain_address` changes, and few others.
MAY_BE_DRESSED = r"[*xX\[]|\.\d+:|^0*64:|^2002:"


def plain_address(text: str) -> str:
    """Without its port; `a.b.c.*` as its network; the IPv4 address inside a NAT64 or 6to4 one. Else as it is."""
    if masked := MASKED.fullmatch(text):
        return f"{masked[1]}.0/24"
    if dressed := DRESSED.fullmatch(text):
        text = dressed[1] or dressed[2]
    try:
        packed = inet_pton(AF_INET6, text)
    except OSError, ValueError:
        return text
    if packed.startswith(NAT64):
        return inet_ntoa(packed[12:])
    return inet_ntoa(packed[2:6]) if packed.startswith(SIX_TO_FOUR) else text
