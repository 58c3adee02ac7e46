"""Turns a Python object into rows. A library is touched only if the object comes from it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

from ..errors import InputError
from .arrow import arrow_table, class_names, named_classes
from .tables import ReadOptions, Table, numbered
from .values import declared_fields, is_from, plain

_BATCH = 10_000


def object_table(data: Any, request: ReadOptions) -> Table:
    if is_from(data, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise InputError(
            f"the data is a DatasetDict, with the splits {', '.join(map(repr, map(str, data)))}; "
            "give one of them, as in data['train']"
        )
    if is_from(data, "datasets", "Dataset"):
        batches = data.with_format("arrow").iter(_BATCH)
        features = data.features.to_dict()
        return arrow_table(data.column_names, features, batches, request, "a Dataset")
    if is_from(data, "datasets", "IterableDataset") and data.features:
        classes = class_names(data.features.to_dict(), request)
        rows = (named_classes(row, classes) for row in data.with_format(None))
        return numbered(rows, "a Dataset", list(data.features))
    if is_from(data, "pyarrow", "Table", "RecordBatch", "RecordBatchReader"):
        batches = data.to_batches(_BATCH) if hasattr(data, "to_batches") else data
        batches = [data] if is_from(data, "pyarrow", "RecordBatch") else batches
        return arrow_table(data.schema.names, data.schema, batches, request, "an Arrow table")
    if is_from(data, "polars", "DataFrame", "LazyFrame"):
        frame = data.lazy().collect()
        return by_columns(frame.columns, frame.get_columns(), request, "a DataFrame")
    if _is_pandas_frame(data):
        columns = [column for _, column in data.items()]
        return _with_index(by_columns(data.columns, columns, request, "a DataFrame"), data)
    if is_from(data, "numpy", "ndarray"):
        return _array(data, request)
    if isinstance(data, Mapping):
        if not all(map(_is_column, data.values())) or len(set(map(len, data.values()))) > 1:
            raise InputError(
                "a dict must hold a list for each column, all of one length; "
                "or give a list of texts or of dicts"
            )
        return by_columns(data, list(data.values()), request, "a dict of lists")
    is_one_record = declared_fields(data) is not None
    if is_one_record or isinstance(data, bytes | bytearray) or not isinstance(data, Iterable):
        raise InputError(
            "the data must be a path, a table (pandas, polars, Arrow, datasets, a dict of lists), "
            "or a list of texts, dicts, dataclasses, named tuples or Pydantic models"
        )
    items = _items(data)
    # The first item's fields are used only in messages. They never choose a column for other items.
    table = replace(numbered(items, "a list"), schema=declared_fields(items[0]) if items else None)
    return _with_index(table, data)


def _with_index(table: Table, data: Any) -> Table:
    """Note a pandas index's names as unused columns. set_index and groupby put columns there."""
    levels = getattr(getattr(data, "index", None), "names", ())
    names = [f"{name} (the index)" for name in levels if name is not None]
    return replace(table, unnamed=dict(enumerate(names)))


def by_columns(
    names: Iterable[object], columns: Sequence[Any], request: ReadOptions, format: str
) -> Table:
    header = [str(name) for name in names]

    def rows() -> Iterator[dict[str, Any]]:
        used = {header[place]: _items(columns[place]) for place in request.used(header)}
        for place in range(len(columns[0]) if columns else 0):
            yield {name: cells[place] for name, cells in used.items()}

    return numbered(rows(), format, header)


def _is_pandas_frame(data: object) -> bool:
    return hasattr(type(data), "columns") and hasattr(data, "notna")


def _is_column(value: object) -> bool:
    is_other = isinstance(value, str | bytes | Mapping | set) or hasattr(type(value), "columns")
    return isinstance(value, Sized) and not is_other and getattr(value, "ndim", 1) > 0


def _items(column: Any) -> list[Any]:
    if is_from(column, "numpy", "ndarray"):
        return list(plain(column))
    for method in ("to_pylist", "to_list"):
        if hasattr(column, method):
            return list(getattr(column, method)())
    return list(column)


def _array(array: Any, request: ReadOptions) -> Table:
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InputError(
            "a NumPy array must have one dimension; pick its column of texts, "
            "or give a dict of columns"
        )
    array = array.ravel()
    if names := array.dtype.names:
        return by_columns(names, [array[name] for name in names], request, "a NumPy array")
    return numbered(_items(array), "a NumPy array")
