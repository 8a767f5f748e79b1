"""The rows of `days`: what each run of a day was, and which days rest on which."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date, datetime, timedelta
from enum import StrEnum
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pydantic import TypeAdapter

from hyperlocal_spark import __version__
from hyperlocal_spark.settings.operations import Retention
from hyperlocal_spark.warehouse.tables import DAILY, DAYS, Table

if TYPE_CHECKING:
    from hyperlocal_spark.runtime.buckets import Parts

JSON_COLUMNS = ("keying", "inputs", "settings", "details", "metrics", "replaced")
# These change no result, and Spark's properties may hold credentials.
UNRECORDED_SETTINGS = ("spark", "runtime", "gate", "evaluation")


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
    tables: Mapping[Table, Parts | pa.Table]
    inputs: Sequence[Any] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    depends_on: date | None = None
    keying: Mapping[str, Any] = field(default_factory=dict)  # From `lookup.describe_keying`.
    answers: Sequence[Mapping[str, Any]] = ()  # For each `ssp`: requests `sampled`, `by_fix` and `inferred`.


@dataclass(frozen=True)
class ReplacedRun:
    """A run that a rerun took the place of. Its files stay in their tables' folders, for `rollback` to bring back."""

    record: DayRecord
    files: dict[str, list[str]]  # By the table's name.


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
    replaced: list[ReplacedRun] = field(default_factory=list)  # Oldest first.
    began_with: str | None = None  # If it is stale, a digest of the earlier days' runs as they were for it.

    @property
    def serving(self) -> bool:
        return self.status in (Status.PUBLISHED, Status.STALE)

    @property
    def missing_sources(self) -> list[dict[str, Any]]:
        """The optional ones that had no logs."""
        return [source for source in self.inputs if source.get("missing")]

    def describe(self) -> dict[str, Any]:
        """Its columns, with a replaced run named only by when it finished."""
        return vars(self) | {"replaced": [str(run.record.finished_at) for run in self.replaced]}

    def of_vintage(self, vintage: str) -> DayRecord:
        runs = [ReplacedRun(run.record.of_vintage(vintage), run.files) for run in self.replaced]
        return replace(self, vintage=vintage, replaced=runs)

    def with_replaced_files(self, change: Callable[[str, list[str]], list[str]]) -> DayRecord:
        """`change` takes a table's name and a replaced run's files in it."""
        runs = [
            ReplacedRun(run.record, {name: change(name, files) for name, files in run.files.items()})
            for run in self.replaced
        ]
        return replace(self, replaced=runs)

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

    def replaced_files(self, table: Table) -> list[str]:
        return [file for record in self.records for run in record.replaced for file in run.files.get(table.name, ())]

    def past_retention(self, retention: Retention, as_of: date) -> set[date]:
        """The days before the kept ones, but for those that a kept day rests on across a gap."""
        first_kept, newest = retention.first_kept_day(as_of), max(self.serving, default=date.min)
        older = {record.day for record in self.serving_before(first_kept)}
        if newest < first_kept:
            return older
        # From the second kept day on, any day can be run again or filled in. So can the newest, always.
        second = first_kept + timedelta(1)
        before = self.serving_before(second)
        needed = {record.depends_on for day, record in self.serving.items() if day >= min(second, newest)}
        last = [*before[-1:], *[record for record in before if record.remembers][-1:]]
        needed |= {record.day for record in last if record.day >= retention.oldest_evidence(newest)}
        return older - needed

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
            row | {name: json.dumps(row[name], default=str) for name in JSON_COLUMNS} | versions
            for row in map(asdict, sorted(self.records, key=lambda record: (record.day, not record.serving)))
        ]
        return pa.Table.from_pylist(rows, DAYS.schema)


RECORD = TypeAdapter(DayRecord)


def _record(row: dict[str, Any]) -> DayRecord:
    """A column that the warehouse was made without takes its default."""
    plain = {name: value for name, value in row.items() if name not in JSON_COLUMNS}
    return RECORD.validate_python(plain | {name: json.loads(row[name]) for name in JSON_COLUMNS if row[name]})


def with_run(records: Sequence[DayRecord], run: DayRecord) -> list[DayRecord]:
    """A held run leaves the day's serving row be. Any other replaces it, and makes stale what rested on it."""
    if run.status is Status.HELD:
        return [*(record for record in records if record.day != run.day or record.serving), run]
    changed = [*(record for record in records if record.day != run.day), run]
    return [_after_change(record, records, changed) if record.day > run.day else record for record in changed]


def _after_change(run: DayRecord, before: Sequence[DayRecord], after: Sequence[DayRecord]) -> DayRecord:
    """A run is stale for as long as the days before it are served by other runs than it began with."""
    replaced = [ReplacedRun(_after_change(each.record, before, after), each.files) for each in run.replaced]
    run = replace(run, replaced=replaced)
    if not (run.serving and run.remembers):
        return run
    began_with = _memory(before, run.day) if run.status is Status.PUBLISHED else run.began_with
    if began_with == _memory(after, run.day):
        return replace(run, status=Status.PUBLISHED, began_with=None)
    return replace(run, status=Status.STALE, began_with=began_with)


def _memory(records: Iterable[DayRecord], day: date) -> str:
    runs = sorted(
        each.finished_at.timestamp() for each in records if each.serving and each.remembers and each.day < day
    )
    return hashlib.sha256(json.dumps(runs).encode()).hexdigest()[:16]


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
