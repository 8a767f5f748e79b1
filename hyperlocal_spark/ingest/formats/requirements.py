"""Refuses logs that would be misread, with the settings that would mend it."""

import json
from collections.abc import Sequence

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.ingest.formats.advice import (
    COMPACT_TIME,
    MAX_NAMES_LISTED,
    READABLE_DEGREES,
    READABLE_TIME,
    config_lines,
    listed,
    shape,
    shown,
)
from hyperlocal_spark.ingest.formats.batches import Batch
from hyperlocal_spark.ingest.formats.fields import REQUIRED, dotted, envelopes_of
from hyperlocal_spark.ingest.formats.guessing import CLUES
from hyperlocal_spark.ingest.screening.times import require_valid_pattern
from hyperlocal_spark.settings.logs import INVERTED, Source


def require_readable(batch: Batch) -> Batch:
    _require_fields(batch)
    _require_readable_times(batch)
    _require_readable_degrees(batch)
    _require_consent_read(batch)
    return batch


def worth_guessing(batch: Batch) -> list[str]:
    """The fields that the logs seem to lack. Those that a standard request leaves out are seldom elsewhere."""
    absent = [name for name in CLUES if not batch.has(name) and name not in batch.source.fields]
    is_standard = bool(envelopes_of(batch.seen, Source())) and any(len(column) > 1 for column in batch.seen_as("ip"))
    return [name for name in absent if not is_standard or name in ("ts", "ssp", "nuid", "lat", "lon")]


def propose_fields(batch: Batch, fields: Sequence[str]) -> dict[str, str | list[str]]:
    """The likely columns. Where `lmt` has another name, so may the other refusals, and any flag could be one."""
    guesses = {name: column for name, column in batch.guess(fields).items() if column}
    proposed: dict[str, str | list[str]] = {name: dotted(column) for name, column in guesses.items()}
    flags, taken = [guesses["lmt"]] if "lmt" in guesses else [], [*guesses.values()]
    while flags and (flag := batch.guess(["lmt"], but=[*taken, *flags])["lmt"]):
        flags.append(flag)
        proposed["lmt"] = list(map(dotted, flags))
    return proposed


def _require_consent_read(batch: Batch) -> None:
    if not (unread := batch.unread_consent):
        return
    first, names = (
        json.dumps(shown(*unread[0])),
        json.dumps([shown(*column) for column in unread[:MAX_NAMES_LISTED]]),
    )
    raise InputError(
        f"{batch.name} has columns that look like consent and are not read: {listed(unread)}. "
        "Map each in the config, or declare that it holds no one's choice:\n\n"
        f"[{batch.table}.fields]\n"
        f"lmt = {first}  # if it is set to refuse\n"
        f'lmt = "{INVERTED}{first[1:]}  # or, if it is set to allow\n\n'
        f"[{batch.table}]\nnot_consent = {names}"
    )


def _require_fields(batch: Batch) -> None:
    if twice := [column for column in batch.mapped() if batch.seen.count(column) > 1]:
        raise InputError(f"{batch.name} has two columns named {shown(*twice[0])}. Rename or remove one.")
    chosen = [name for name, columns in batch.source.fields.items() if columns]
    missing = [name for name in dict.fromkeys([*REQUIRED, *chosen]) if not _has(batch, name)]
    if not missing:
        return
    found = f"Its columns are {listed(batch.seen)}."
    if all(column[0].isdigit() for column in batch.seen):
        texts = sorted({column[0] for column in batch.seen if len(column) > 1})
        found = f"Its lines have JSON in cell {texts[0]}, and other cells outside it" if texts else "It has no header"
        found += ", so map it by position."
    guesses = propose_fields(batch, list(dict.fromkeys([*missing, *worth_guessing(batch)])))
    settings = {f"fields.{name}": column for name, column in (dict.fromkeys(missing, "COLUMN") | guesses).items()}
    raise InputError(
        f"{batch.name} has no column for {' or '.join(missing)}. {found} "
        f"Add to the config:\n\n{config_lines(settings, batch.table)}"
    )


def _has(batch: Batch, name: str) -> bool:
    if name in batch.source.expressions or not batch.layout.is_sparse:
        return batch.has(name)
    # JSON may have any key in rows that were not sampled, but a log does not lack its time or IP for long.
    is_optional = name not in REQUIRED and name in batch.source.fields
    is_standard = name == "ip" and name not in batch.source.fields and bool(envelopes_of(batch.seen, Source()))
    return name in batch.mapping and (bool(batch.seen_as(name)) or is_optional or is_standard or not batch.seen)


def _require_readable_times(batch: Batch) -> None:
    if batch.source.time_pattern:
        require_valid_pattern(batch.rows.sparkSession, batch.source.time_pattern)
        return
    times = batch.sample("ts")
    if times and batch.source.time_unit == "auto" and all(map(COMPACT_TIME.fullmatch, times)):
        raise InputError(
            f"The times in {batch.name} could be epoch numbers or dates with no punctuation. Say which, by "
            f'{batch.table}.time_pattern = "{"yyyyMMddHHmmssSSS"[: len(times[0])]}" or by {batch.table}.time_unit.'
        )
    if len(times) > 1 and not any(map(READABLE_TIME.fullmatch, times)):
        raise InputError(
            f"The times in {batch.name} are written like {shape(times[0])}, which is neither ISO 8601 nor an epoch "
            f'number. Say how to read them, such as {batch.table}.time_pattern = "M/d/yyyy H:mm:ss".'
        )


def _require_readable_degrees(batch: Batch) -> None:
    for name in ("lat", "lon"):
        degrees = [value for value in batch.sample(name) if any(map(str.isdigit, value))]
        if len(degrees) > 1 and not any(map(READABLE_DEGREES.fullmatch, degrees)):
            raise InputError(
                f"{name} in {batch.name} is written like {shape(degrees[0])}. Write a plain number, as -74.25."
            )
