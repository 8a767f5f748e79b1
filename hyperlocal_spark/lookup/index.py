"""A part of a snapshot as arrays of plain numbers, which can be searched where they lie in a file: 38 bytes a row."""

import json
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

# Each column's Arrow type, and its code in a memoryview.
COLUMNS = {
    "ip_key": (pa.int64(), "q"),
    "expires": (pa.int32(), "i"),  # Days since 1970.
    "area": (pa.int64(), "q"),
    "digits": (pa.int8(), "b"),  # Of the area's id; 0 if there is none.
    "confidence": (pa.float64(), "d"),  # NaN for null, here and below.
    "radius_m": (pa.float64(), "d"),
    "source": (pa.int8(), "b"),  # Its place in `sources`.
}


class Index(NamedTuple):
    """Indexing a memoryview gives plain numbers, several times as fast as NumPy or Arrow do."""

    ip_key: Any
    expires: Any
    area: Any
    digits: Any
    confidence: Any
    radius_m: Any
    source: Any
    sources: list[str]


def write_index(rows: pa.Table) -> pa.Buffer:
    """An Arrow file of one batch, from rows of `lookup`."""
    keys, sources = rows["ip_key"], rows["source"].combine_chunks().dictionary_encode(null_encoding="encode")
    if keys.type != pa.int64() or pc.any(pc.less(keys[1:], keys[:-1])).as_py():
        raise ValueError("its rows are not in order of key")
    columns = {
        "ip_key": keys,
        "expires": rows["expires"],
        "area": rows["area_id"].fill_null("0"),
        "digits": pc.utf8_length(rows["area_id"]).fill_null(0),
        **{name: rows[name].fill_null(float("nan")) for name in ("confidence", "radius_m")},
        "source": sources.indices,
    }
    about = {"sources": json.dumps(sources.dictionary.to_pylist())}
    table = pa.table({name: columns[name].cast(kind) for name, (kind, _) in COLUMNS.items()}, metadata=about)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return sink.getvalue()


def open_index(content: pa.Buffer) -> Index:
    """Copies nothing."""
    table = pa.ipc.open_file(content).read_all()

    def numbers(name: str) -> memoryview:
        data = table[name].chunk(0).buffers()[1] if len(table) else b""
        return memoryview(data).cast("B").cast(COLUMNS[name][1])[: len(table)]  # type: ignore[call-overload]

    return Index._make([*map(numbers, COLUMNS), json.loads(table.schema.metadata[b"sources"])])
