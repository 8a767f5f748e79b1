"""The rows of `days`: what each run of a day was, and which days rest on which."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import date, datetime
from enum import StrEnum
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hyperlocal_spark import __version__
from hyperlocal_spark.warehouse.tables import DAILY, DAYS, Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

JSON_COLUMNS = ("keying", "inputs", "settings", "details", "metrics")
# These change no result, and Spark's properties may hold credentials.
UNRECORDED_SETTINGS = ("spark", "gate", "evaluation")


class Status(StrEnum):
    PUBLISHED = "published"
    STALE = "stale"  # Still served, though a day that it rests on has changed.
    HELD = "held"
    ROLLED_BACK = "rolled back"


@dataclass(frozen=True)
class DayResult:
    """What a run hands over to be published."""

    day: date
    method: str
    key_fingerprint: str
    funnel: pa.Table
    tables: Mapping[Table, DataFrame | pa.Table]
    inputs: Sequence[Any] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    depends_on: date | None = None
    keying: Mapping[str, Any] = field(default_factory=dict)  # From `lookup.describe_keying`.


@dataclass(frozen=True)
class DayRecord:
    day: date
    status: Status
    method: str
    finished_at: datetime
    code_version: str
    key_fingerprint: str
    vintage: str | None
    depends_on: date | None  # The day whose evidence it began with.
    remembers: bool  # Whether its method takes and leaves evidence.
    pruned: bool
    keying: dict[str, Any]
    inputs: list[Any]
    settings: dict[str, Any]
    details: dict[str, Any]
    metrics: dict[str, Any]

    @property
    def serving(self) -> bool:
        return self.status in (Status.PUBLISHED, Status.STALE)

    def made_from(self, inputs: Sequence[Any], settings: Mapping[str, Any]) -> bool:
        """Whether running the day again with these would change nothing."""
        recipe = (Status.PUBLISHED, code_version(), as_json(inputs), recorded_settings(settings))
        return (self.status, self.code_version, self.inputs, self.settings) == recipe


@dataclass(frozen=True)
class Ledger:
    """All of `days`. A day has at most one serving row, and one for a run that was held or rolled back."""

    records: list[DayRecord] = field(default_factory=list)
    versions: dict[Table, int] = field(default_factory=lambda: dict.fromkeys(DAILY, 0))

    @property
    def serving(self) -> dict[date, DayRecord]:
        return {record.day: record for record in self.records if record.serving}

    def serving_before(self, day: date) -> list[DayRecord]:
        return [record for record in self.records if record.serving and record.day < day]

    def history_of(self, day: date, evidence_days: int) -> DayRecord | None:
        history = next((record for record in reversed(self.serving_before(day)) if record.remembers), None)
        return history if history and (day - history.day).days <= evidence_days else None

    @classmethod
    def from_arrow(cls, stored: pa.Table) -> Ledger:
        rows = stored.to_pylist()
        if not rows:
            return cls()
        return cls([_record(row) for row in rows], {table: rows[0][f"{table.name}_version"] for table in DAILY})

    def to_arrow(self) -> pa.Table:
        """Every row names the same versions, so that no older version of a table need be kept."""
        versions = {f"{table.name}_version": version for table, version in self.versions.items()}
        rows = [
            vars(record) | {name: json.dumps(getattr(record, name)) for name in JSON_COLUMNS} | versions
            for record in sorted(self.records, key=lambda record: (record.day, not record.serving))
        ]
        return pa.Table.from_pylist(rows, DAYS.schema)


def _record(row: dict[str, Any]) -> DayRecord:
    decoded: dict[str, Any] = row | {name: json.loads(row[name]) for name in JSON_COLUMNS}
    decoded["status"] = Status(row["status"])
    return DayRecord(**{column.name: decoded[column.name] for column in fields(DayRecord)})


def with_run(records: Sequence[DayRecord], run: DayRecord) -> list[DayRecord]:
    """A held run leaves the day's serving row be. Any other replaces it, and makes stale what rested on it."""
    if run.status is Status.HELD:
        return [*(record for record in records if record.day != run.day or record.serving), run]
    changed_memory = run.remembers or any(
        record.day == run.day and record.serving and record.remembers for record in records
    )
    others = [record for record in records if record.day != run.day]
    stale = set(resting_on(others, run.day)) if changed_memory else set()
    marked = [replace(each, status=Status.STALE) if each.serving and each.day in stale else each for each in others]
    return [*marked, run]


def resting_on(records: Iterable[DayRecord], day: date) -> Iterator[date]:
    """The later days that took this day's evidence, or would have, had it been there."""
    return (record.day for record in records if record.serving and record.remembers and record.day > day)


def recorded_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return as_json({name: value for name, value in settings.items() if name not in UNRECORDED_SETTINGS})


def as_json(value: Any) -> Any:
    """As it will read back."""
    return json.loads(json.dumps(value, default=str))


@cache
def code_version() -> str:
    """The release and a digest of the source, which tells apart two checkouts of one release."""
    digest = hashlib.sha256(b"".join(_sources(files("hyperlocal_spark"))))
    return f"{__version__}+{digest.hexdigest()[:8]}"


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _sources(entry)
        elif entry.name.endswith(".py"):
            yield entry.read_bytes()
