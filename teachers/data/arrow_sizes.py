"""Measures Parquet and Arrow files before their values are unpacked."""

from collections.abc import Sequence
from typing import Any

from .tables import leads_to
from .unpacking import Allowance

_VALUE_BYTES = 40  # about what Python needs for one; a run of equal values takes no room in a file


def measure_parquet(content: bytes, used: Sequence[str], allowance: Allowance) -> None:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(pyarrow.BufferReader(content))
    paths = [metadata.schema.column(place).path for place in range(metadata.num_columns)]
    places = [n for n, path in enumerate(paths) if any(leads_to(name, path) for name in used)]
    groups = range(metadata.num_row_groups)
    chunks = [metadata.row_group(group).column(place) for group in groups for place in places]
    declared = sum(max(c.total_uncompressed_size, c.num_values * _VALUE_BYTES) for c in chunks)
    allowance.check(max(declared, metadata.num_rows * _VALUE_BYTES))
    # The metadata counts a repeated text once. Read as a dictionary, it is not yet repeated.
    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content), read_dictionary=places)
    for group in groups:
        measure_table(file.read_row_group(group, used, use_threads=False), allowance)


def measure_table(table: Any, allowance: Allowance) -> None:
    allowance.check(table.num_rows * _VALUE_BYTES)
    allowance.spend(sum(_size(chunk) for column in table.columns for chunk in column.chunks))


def _size(array: Any) -> int:
    import pyarrow.compute

    kind = array.type
    if pyarrow.types.is_struct(kind):
        size = sum(_size(array.field(place)) for place in range(kind.num_fields))
    elif isinstance(array, pyarrow.ListArray | pyarrow.LargeListArray | pyarrow.FixedSizeListArray):
        size = _size(array.values)
    elif pyarrow.types.is_dictionary(kind) and str(kind.value_type).endswith(("string", "binary")):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        size = lengths.sum().as_py() or 0
    else:
        size = array.nbytes
    return int(max(size, len(array) * _VALUE_BYTES))
