"""Reads the choices in a Global Privacy Platform string, by IAB Tech Lab's specification."""

import re
from contextlib import suppress
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase, digits

from hyperlocal_spark.ingest.screening.outcomes import Outcome

MAX_CHARACTERS = 8192
SEXTETS = {letter: f"{value:06b}" for value, letter in enumerate(ascii_uppercase + ascii_lowercase + digits + "-_")}
HEADER_TYPE, HEADER_VERSION = 3, 1
US_PRIVACY, US_NATIONAL, MARYLAND = 6, 7, 24
NOT_US = {1, 2, 3, 4, 5}  # Europe's and Canada's frameworks, and GPP's own sections.
LAST_SECTION_ID = 63
UNDEFINED = 3  # No two-bit field gives this value a meaning.
GPC_SUBSECTION = 1

# A section's core is a version and then two-bit fields. A layout has a letter for each, or a dot if it does not
# bear on this use of the data. Here is the value by which each refuses.
REFUSING = {
    "n": 2,  # A notice was not given.
    "N": 1,  # The same, as version 3 of the national section has it.
    "o": 1,  # An opt-out of sale, sharing or targeted advertising.
    "G": 1,  # Precise location, among the sensitive categories.
    "c": 1,  # No consent for a known child.
    "u": 1,  # No consent to secondary use.
    "s": 1,  # Service-provider mode.
    "m": 2,  # The same, where one field gives the mode.
}
NATIONAL_SHORT = "nnnnnnooo.......G....ccu..s"
NATIONAL_LONG = "nnnnnnooo.......G........cccu..s"
NATIONAL_3 = "No......."
STATES = {
    8: "nnnoo..G......ccu..s",  # California
    9: "nnnoo.......Gc..s",  # Virginia
    10: "nnnoo.......c..s",  # Colorado
    11: "nnnnoo.......Gc..s",  # Utah
    12: "nnnoo.......Gccc..s",  # Connecticut
    13: "nnnoo.......Gcccu..s",  # Florida
    14: "nnnoo.......Gcccu..s",  # Montana
    15: "nnnoo..........Gcccu..s",  # Oregon
    16: "nnnoo.......Gcu..s",  # Texas
    17: "nnnoo.......G.cccccu..s",  # Delaware
    18: "nnnnoo.......Gc..s",  # Iowa
    19: "nnnoo.......Gcu..s",  # Nebraska
    20: "nnnoo.......Gcccu..s",  # New Hampshire
    21: "nnnoo.......G..cccccu..s",  # New Jersey
    22: "nnnoo.......Gcu..s",  # Tennessee
    23: "nnnoo.......Gcu..s",  # Minnesota
}
# These begin with the version of the Multi-State Privacy Agreement. All but Maryland have a subsection of
# sensitive categories.
NEWER_STATES = {
    MARYLAND: ".mnnnoou",
    25: ".mnnnoocu",  # Indiana
    26: ".mnnnoocu",  # Kentucky
    27: ".mnnnoocu",  # Rhode Island
}
SENSITIVE_SUBSECTION = ".......G"


class Unreadable(Exception):
    pass


class Bits:
    def __init__(self, encoded: str) -> None:
        try:
            self._bits = "".join(SEXTETS[letter] for letter in encoded.rstrip("="))
        except KeyError:
            raise Unreadable from None

    def number(self, width: int) -> int:
        if len(self._bits) < width:
            raise Unreadable
        taken, self._bits = self._bits[:width], self._bits[width:]
        return int(taken, 2)

    def beyond(self, layout: str) -> str:
        """The bits that would be left after reading those fields."""
        return self._bits[2 * len(layout) :]

    def ids(self) -> list[int]:
        """A list of ids and ranges of ids, each given as a step from the last."""
        ids: list[int] = []
        for _ in range(self.number(12)):
            is_range = self.number(1)
            first = (ids[-1] if ids else 0) + self._fibonacci()
            last = first + self._fibonacci() if is_range else first
            if last > LAST_SECTION_ID:
                raise Unreadable
            ids += range(first, last + 1)
        return ids

    def _fibonacci(self) -> int:
        total, weight, next_weight, previous = 0, 1, 2, 0
        while not ((bit := self.number(1)) and previous):
            total, weight, next_weight, previous = total + bit * weight, next_weight, weight + next_weight, bit
        return total


def gpp_outcome(text: str) -> Outcome:
    """USED, unless any US section opts out or cannot be read. Several strings may be given, with spaces between."""
    return _decode(text) if len(text) <= MAX_CHARACTERS else Outcome.UNREADABLE_GPP


@lru_cache(maxsize=8192)
def _decode(text: str) -> Outcome:
    with suppress(Unreadable):
        return Outcome.OPT_OUT_GPP if any(map(_opts_out, text.split())) else Outcome.USED
    return Outcome.UNREADABLE_GPP


def _opts_out(string: str) -> bool:
    encoded_header, *sections = string.split("~")
    header = Bits(encoded_header)
    if (header.number(6), header.number(6)) != (HEADER_TYPE, HEADER_VERSION):
        raise Unreadable
    ids = header.ids()
    if len(ids) != len(sections):
        raise Unreadable
    return any(map(_section_opts_out, ids, sections, strict=True))


def _section_opts_out(section_id: int, section: str) -> bool:
    if section_id in NOT_US:
        return False
    if section_id == US_PRIVACY:
        if not re.fullmatch("1[-YNyn]{3}", section):
            raise Unreadable
        return section[2] in "Yy"
    core, *subsections = map(Bits, section.split("."))
    version = core.number(6)
    if version == section_id and (section_id == US_NATIONAL or section_id in NEWER_STATES):
        return _headed_section_opts_out(section_id, core, subsections)
    if section_id in NEWER_STATES:  # The reference library writes these with no header.
        return _refuses(core, NEWER_STATES[section_id]) or _subsections_refuse(section_id, subsections)
    if section_id == US_NATIONAL and version in (1, 2):
        layout = _national_layout(version, core)
    elif section_id in STATES and version == 1:
        layout = STATES[section_id]
    else:
        raise Unreadable
    return _refuses(core, layout) or _subsections_refuse(section_id, subsections)


def _national_layout(version: int, core: Bits) -> str:
    """Encoders have written both layouts under both versions, so the length decides. Padding is all zeros."""
    is_long = core.beyond(NATIONAL_LONG) and (version == 2 or "1" in core.beyond(NATIONAL_SHORT))
    return NATIONAL_LONG if is_long else NATIONAL_SHORT


def _headed_section_opts_out(section_id: int, header: Bits, parts: list[Bits]) -> bool:
    """A section that starts with its own id, its version and a list of the subsections after the core."""
    version, layout = (3, NATIONAL_3) if section_id == US_NATIONAL else (1, NEWER_STATES[section_id])
    if header.number(6) != version or len(header.ids()) != len(parts) - 1:
        raise Unreadable
    core, *subsections = parts
    core.number(6)
    return _refuses(core, layout) or _subsections_refuse(section_id, subsections)


def _refuses(bits: Bits, layout: str) -> bool:
    fields = [(letter, bits.number(2)) for letter in layout]
    if any(value == REFUSING.get(letter) for letter, value in fields):
        return True
    if any(value == UNDEFINED for letter, value in fields if letter in REFUSING):
        raise Unreadable
    return False


def _subsections_refuse(section_id: int, subsections: list[Bits]) -> bool:
    if section_id in NEWER_STATES and section_id != MARYLAND:
        return any(_refuses(bits, SENSITIVE_SUBSECTION) for bits in subsections)
    if any(bits.number(2) != GPC_SUBSECTION for bits in subsections):
        raise Unreadable
    return any(bits.number(1) for bits in subsections)
