"""Reads layers from a table of either kind, as people and spreadsheets save it."""

import csv
import difflib
import io
import re
from collections.abc import Iterator

from cliffless._tools.layers import fields
from cliffless._tools.layers.layer import Layer
from cliffless._tools.layers.text import decode

_SEPARATORS = ",;\t| "
_COLUMNS = {
    "name",
    *fields.CONV_REQUIRED,
    *fields.CONV_OPTIONAL,
    *fields.RNN_REQUIRED,
    *fields.RNN_OPTIONAL,
}
# PyTorch's and Keras's names for the same things.
_ALIASES = {
    "batch_size": "batch",
    "kernel_size": "kernel",
    "strides": "stride",
    "dilation_rate": "dilation",
    "pad": "padding",
    "hidden_size": "hidden",
    "num_layers": "layers",
    "layer": "name",
    "num_groups": "groups",
    "num_directions": "directions",
}
# Columns that say in another form what one of ours does. To pass over them would misread the layer.
_OTHER_FORMS = {
    "directions": "bidirectional",
    "op": "(is_)?transposed?",
    "layout": "(data|memory)_format|channels_last",
    "padding": "pads|pad(ding)?_?[dhwxyz]",
    "stride": "stride_?[dhwxyz]|[dhw]_?stride",
    "dilation": "dilations|dilation_?[dhwxyz]",
}
_HEADER_COLUMNS = 3  # A title may happen to hold one or two of the columns' names.
_TITLE_ROWS = 100
_MISSPELLING_CUTOFF = 0.8

Row = tuple[int, list[str]]  # With its line number.


def read_csv(data: bytes) -> list[Layer]:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError("this is a workbook or an archive, but must be CSV text or an ONNX model")
    text = decode(data)
    if not text.strip():
        raise ValueError("the file is empty")
    header_line, header, rows = _find_header(text)
    try:
        columns = _columns(header)
    except ValueError as error:
        raise ValueError(f"line {header_line}: {error}") from None
    layers = []
    for line, cells in rows:
        if [_column_name(cell) for cell in cells] == header:  # Two files were joined.
            continue
        try:
            layers.append(_layer(line, cells, header, columns))
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
    if not layers:
        raise ValueError(f"no layers follow the header on line {header_line}")
    return layers


def _rows(text: str, separator: str) -> Iterator[Row]:
    """Without comments, rules and blank rows."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            is_comment = "".join(cells[:1]).startswith("# ") and not _is_header(cells)
            if any(cell.strip("-=:") for cell in cells) and not is_comment:
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def _column_name(cell: str) -> str:
    key = fields.as_key(cell)
    joined = (name for name in _COLUMNS if name.replace("_", "") == key)
    return _ALIASES.get(key) or next(joined, key)


def _is_header(cells: list[str]) -> bool:
    return len(_COLUMNS.intersection(map(_column_name, cells))) >= _HEADER_COLUMNS


def _find_header(text: str) -> tuple[int, list[str], Iterator[Row]]:
    """The header's line and names, and the rows after it."""
    for separator in _SEPARATORS:
        rows = _rows(text, separator)
        for _, (line, cells) in zip(range(_TITLE_ROWS), rows, strict=False):
            if _is_header(cells):
                return line, [_column_name(cell) for cell in cells], rows
    raise ValueError(
        f"no line is a header with the columns {', '.join(fields.CONV_REQUIRED)}, "
        f"or {', '.join(fields.RNN_REQUIRED)}"
    )


def _columns(header: list[str]) -> dict[str, int]:
    """Other columns are the user's own, unless one seems to be meant for ours."""
    columns: dict[str, int] = {}
    absent = _COLUMNS.difference(header)
    if {"pad_begin", "pad_end"}.intersection(header):
        absent.discard("padding")
    for index, name in enumerate(header):
        if name in columns:
            raise ValueError(f"there are two columns named {name}")
        if name in _COLUMNS:
            columns[name] = index
        elif meant := _meant_column(name, sorted(absent)):
            raise ValueError(f"the column {name!r} is unknown; did you mean {meant}?")
    if missing := [name for name in fields.required_fields(columns) if name not in columns]:
        raise ValueError(f"the header lacks {', '.join(missing)}")
    return columns


def _meant_column(name: str, absent: list[str]) -> str | None:
    meant = [ours for ours, form in _OTHER_FORMS.items() if re.fullmatch(form, name)]
    meant += difflib.get_close_matches(name, absent, n=1, cutoff=_MISSPELLING_CUTOFF)
    return next((ours for ours in meant if ours in absent), None)


def _layer(line: int, cells: list[str], header: list[str], columns: dict[str, int]) -> Layer:
    if any(cells[len(header) :]):
        raise ValueError(f"the row has {len(cells)} fields, but the header has {len(header)}")
    # A field may have been lost anywhere in a short row, so defaults could misread it.
    if lost := [name for name, index in columns.items() if index >= len(cells)]:
        raise ValueError(
            f"the row ends before {lost[0]}; for a default, keep the field but leave it empty"
        )
    values = {name: cells[index] for name, index in columns.items()}
    return fields.make_layer(values.pop("name", "") or f"line {line}", values)
