"""Finds the consent that names alone do not map, and the columns that look like consent and are not read."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from hyperlocal_spark.ingest.formats.advice import Examples
from hyperlocal_spark.ingest.formats.fields import (
    ColumnPath,
    Mapping,
    dotted,
    is_consent,
    is_within,
    may_be_consent,
    snake,
)
from hyperlocal_spark.ingest.formats.guessing import values_fit
from hyperlocal_spark.ingest.formats.json_lines import MAX_KEY_DEPTH
from hyperlocal_spark.ingest.screening.holders import AFTER_KEY, ANY_KEY, WRAPPER
from hyperlocal_spark.ingest.screening.values import FALSE, TRUE
from hyperlocal_spark.settings.logs import CONSENT_FIELDS, Source

# All of these are matched against a column's path in snake case.
STANDARD_HOLDER = re.compile(r"(^|_)(regs|(regs|device|user)_ext|privacy_treatments)(_json)?$")
LOOKS_LIKE_CONSENT = re.compile(
    r"consent|privacy|opt(ed)?_?out|personali[sz]|gdpr|ccpa|cpra|coppa|data_(sharing|sale|collection)"
    r"|(do_?not|no|can|allow|allowed|limit|limited|disable|enable|block)_?(ad_?)?(track|sell|sale|shar|target)"
    r"|(tracking|sale|sharing|targeting)_?(is_)?(allow|enable|disable|permi|authori|limit|denied|restrict|status|ok)"
    r"|(^|_)(opt(ed)?_?in|lmt|dnt|gpc|gpp|usp|atts?|tfcd|tfua|underage|under_?1\d|trackable)(_|$)"
    r"|(^|_)(tracking|is_(lat|child|minor)|lat_(enabled|flag))$"
)
# Standard fields that state no choice, and the ad slots.
NO_CHOICE = re.compile(
    r"privacy_?policy|ccpa_applies$|privacy_treatments(_ip|_user_agent(_data)?)?$|consented_providers|(^|_)imp_"
)
# Europe's consent strings matter only where `gdpr` is set, and those rows are dropped.
TCF_STRING = re.compile(r"(^|_)(user(_ext)?|gdpr|tcf|addtl)_consent(_string)?$")


def looks_like_consent(column: ColumnPath, examples: Sequence[str] = ()) -> bool:
    name = snake(dotted(column))
    if TCF_STRING.search(name):
        return any(example.lower() in (*TRUE, *FALSE, "denied") for example in examples)
    return bool(LOOKS_LIKE_CONSENT.search(name)) and not NO_CHOICE.search(name)


def has_telling_name(column: ColumnPath) -> bool:
    return bool(LOOKS_LIKE_CONSENT.search(snake(dotted(column)))) or is_named_holder(column)


def must_be_object(holder: ColumnPath) -> bool:
    return bool(STANDARD_HOLDER.search(snake(dotted(holder)))) or looks_like_consent(holder)


def is_named_holder(column: ColumnPath) -> bool:
    return bool(STANDARD_HOLDER.search(snake(dotted(column)))) or column[-1].lower() == "ext"


def is_found_by_search(column: ColumnPath, holder: ColumnPath) -> bool:
    """Whether the search of a holder for the usual names reads this column inside it."""
    return any(re.search(f"{ANY_KEY}$", name) for name in column[len(holder) :])


def wrapped_values(objects: Iterable[ColumnPath], mapping: Mapping, source: Source) -> Iterator[tuple[str, ColumnPath]]:
    """Each field with an object that stands in its place, as `"lmt": {"int": 1}`, and not around it."""
    named = [column for field in CONSENT_FIELDS for column in mapping.get(field, ())]
    for path in objects:
        if all(re.fullmatch(WRAPPER, column[-1]) for column in named if is_within(column, [path])):
            yield from ((field, path) for field in CONSENT_FIELDS if may_be_consent(field, path, source))


def unmistakable_strings(unused: Examples, source: Source) -> Iterator[tuple[str, ColumnPath]]:
    """Each field with a column that holds its strings under any name."""
    for field in ("us_privacy", "gpp"):
        if source.fields.get(field) != ():
            yield from ((field, column) for column, examples in unused.items() if values_fit(field, examples))


def find_holders(unused: Examples) -> list[ColumnPath]:
    """The columns that may have consent values inside. Any object may: an opt-out can be too rare for a sample."""
    holders = [
        column
        for column, examples in unused.items()
        if is_named_holder(column)
        or any(example.startswith("{") or re.search(ANY_KEY + AFTER_KEY, example) for example in examples)
    ]
    return [column for column in holders if not is_within(column[:-1], holders)]


def mapped_inside(holders: Sequence[ColumnPath], source: Source) -> Iterator[tuple[str, ColumnPath]]:
    """Each field with a key inside a holder that the settings give it."""
    for field in CONSENT_FIELDS:
        for name in source.named.get(field, ()):
            for holder in holders:
                if name.lower().startswith(prefix := f"{dotted(holder).lower()}."):
                    yield field, (*holder, *name[len(prefix) :].split("."))


def unread_consent(
    unused: Examples, holders: Sequence[ColumnPath], read: Sequence[ColumnPath], source: Source
) -> list[ColumnPath]:
    """The columns, and keys inside holders, that look like consent and are neither read nor declared irrelevant."""
    found = {column: list(examples) for column, examples in unused.items() if column not in holders}
    for holder in holders:
        leaves = [leaf for example in unused[holder] for leaf in _leaves(example, holder)]
        for column, value in leaves:
            if not is_found_by_search(column, holder):
                found.setdefault(column, []).append(value)
    switched_off = [field for field in CONSENT_FIELDS if source.fields.get(field) == ()]
    return [
        column
        for column, examples in found.items()
        if looks_like_consent(column, examples)
        and not (is_within(column, read) or source.is_irrelevant(dotted(column)))
        and not any(is_consent(field, column[: depth + 1]) for field in switched_off for depth in range(len(column)))
    ]


def _leaves(node: Any, path: ColumnPath, depth: int = 0) -> Iterator[tuple[ColumnPath, str]]:
    """The values in an object, through lists and JSON text."""
    if isinstance(node, str) and node.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            node = json.loads(node)
    if not isinstance(node, dict | list):
        yield path, str(node)
    elif depth < MAX_KEY_DEPTH:
        for key, value in node.items() if isinstance(node, dict) else ((None, item) for item in node):
            yield from _leaves(value, path if key is None else (*path, key), depth + 1)
