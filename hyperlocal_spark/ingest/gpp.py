"""Reads the choices in a Global Privacy Platform string, by IAB Tech Lab's specification."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase, digits

from hyperlocal_spark.ingest.outcomes import Outcome

MAX_CHARACTERS = 8192
SEXTETS = {letter: f"{value:06b}" for value, letter in enumerate(ascii_uppercase + ascii_lowercase + digits + "-_")}
HEADER_TYPE, HEADER_VERSION = 3, 1
US_PRIVACY, US_NATIONAL, MARYLAND = 6, 7, 24
NOT_US = {1, 2, 3, 4, 5}  # Europe's and Canada's frameworks, and GPP's own sections.
LAST_SECTION_ID = 63
REFUSED, UNDEFINED = 1, 3  # Of a two-bit choice: "opted out" or "no consent", and a value with no meaning.
GPC_SUBSECTION = 1


@dataclass(frozen=True)
class Core:
    """A section's core: a version, then two-bit fields, counted here from 0."""

    opt_outs: tuple[int, ...]  # Of sale, sharing and targeted advertising.
    precise_location: int | None
    fields: int


NATIONAL = {1: Core((6, 7, 8), 16, 27), 2: Core((6, 7, 8), 16, 32)}
STATES = {
    8: Core((3, 4), 7, 20),  # California
    9: Core((3, 4), 12, 17),  # Virginia
    10: Core((3, 4), None, 16),  # Colorado
    11: Core((4, 5), 13, 18),  # Utah
    12: Core((3, 4), 12, 19),  # Connecticut
    13: Core((3, 4), 12, 20),  # Florida
    14: Core((3, 4), 12, 20),  # Montana
    15: Core((3, 4), 15, 23),  # Oregon
    16: Core((3, 4), 12, 18),  # Texas
    17: Core((3, 4), 13, 23),  # Delaware
    18: Core((4, 5), 13, 18),  # Iowa
    19: Core((3, 4), 12, 18),  # Nebraska
    20: Core((3, 4), 12, 20),  # New Hampshire
    21: Core((3, 4), 12, 24),  # New Jersey
    22: Core((3, 4), 12, 18),  # Tennessee
    23: Core((3, 4), 12, 18),  # Minnesota
}
# These begin with the version of the Multi-State Privacy Agreement. All but Maryland have a subsection of
# eight sensitive categories, the last of which is precise location.
NEWER_STATES = {
    MARYLAND: Core((5, 6), None, 8),
    25: Core((5, 6), None, 9),  # Indiana
    26: Core((5, 6), None, 9),  # Kentucky
    27: Core((5, 6), None, 9),  # Rhode Island
}
SENSITIVE_CATEGORIES = 8
NATIONAL_3 = Core((1,), None, 9)  # One opt-out for all three uses.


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

    def choices(self, count: int) -> list[int]:
        return [self.number(2) for _ in range(count)]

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
    layout = NATIONAL.get(version) if section_id == US_NATIONAL else STATES.get(section_id) if version == 1 else None
    if layout is None:
        raise Unreadable
    return _refuses(core, layout) or _subsections_refuse(section_id, subsections)


def _headed_section_opts_out(section_id: int, header: Bits, parts: list[Bits]) -> bool:
    """A section that starts with its own id, its version and a list of the subsections after the core."""
    version, layout = (3, NATIONAL_3) if section_id == US_NATIONAL else (1, NEWER_STATES[section_id])
    if header.number(6) != version or len(header.ids()) != len(parts) - 1:
        raise Unreadable
    core, *subsections = parts
    core.number(6)
    return _refuses(core, layout) or _subsections_refuse(section_id, subsections)


def _refuses(core: Bits, layout: Core) -> bool:
    choices = core.choices(layout.fields)
    positions = [*layout.opt_outs, *([] if layout.precise_location is None else [layout.precise_location])]
    return _any_refused([choices[position] for position in positions])


def _subsections_refuse(section_id: int, subsections: list[Bits]) -> bool:
    if section_id in NEWER_STATES and section_id != MARYLAND:
        return _any_refused([bits.choices(SENSITIVE_CATEGORIES)[-1] for bits in subsections])
    if any(bits.number(2) != GPC_SUBSECTION for bits in subsections):
        raise Unreadable
    return any(bits.number(1) for bits in subsections)


def _any_refused(choices: list[int]) -> bool:
    if REFUSED not in choices and UNDEFINED in choices:
        raise Unreadable
    return REFUSED in choices
