"""A CSV of image paths and labels, as people and spreadsheets write it."""

import ast
import csv
import functools
import gzip
import io
import itertools
import json
import posixpath
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from unicodedata import normalize

from pipeline.dataset import storage
from pipeline.dataset.storage import Entry
from pipeline.errors import BadSettings, Failure
from pipeline.inputs import csv_columns, file_kinds, split_names
from pipeline.inputs.csv_columns import SAMPLE_ROWS, Columns, Existing, Row
from pipeline.inputs.files import InputFile

_WORTH_LISTING = 8
"""With this many images in one gs:// folder, listing it beats asking for each."""
_NUMBERS = re.compile(r"[-+\d.,\s]+")
_LIST_ITEM = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|([^,\s][^,]*)""")


def read(table: InputFile, label: str | None, key: str | None) -> list[InputFile]:
    """One entry for each row. An image that does not exist has an empty stamp."""
    return _read(table, functools.partial(csv_columns.find, label=label, key=key))


def read_paths(table: InputFile) -> list[InputFile]:
    """As `read`, without labels, keys or the CSV's splits."""
    return _read(table, csv_columns.find_path)


def _read(
    table: InputFile, find_columns: Callable[[str, list[Row], Existing], tuple[Columns, list[Row]]]
) -> list[InputFile]:
    folder = posixpath.dirname(table.path)

    def existing(cell: str) -> str | None:
        path = _resolve(folder, cell)
        return path if cell and storage.stat(path) else None

    columns, rows = find_columns(table.path, _rows(table), existing)
    entries = _locate(
        folder, [row[columns.path] or f"{table.name} (line {row.line} has no path)" for row in rows]
    )
    if not any(entry.stamp for entry in entries):
        raise Failure(
            f"None of the images in {table.path} exists: line {rows[0].line} has "
            f"{rows[0][columns.path]!r}. Paths must be absolute, gs://, or relative to {folder}; "
            "for bare file names, put the CSV in the images' folder."
        )
    cells = [[normalize("NFC", cell) for cell in columns.labels(row) if cell] for row in rows]
    labels_in = _label_parser(table.path, {cell for row in cells for cell in row})
    prefix = storage.join(folder, "")
    return [
        InputFile(
            entry.path,
            entry.size,
            entry.stamp,
            entry.path.removeprefix(prefix),
            _split(table, row, columns.split),
            tuple(dict.fromkeys(name for cell in own for name in labels_in(cell) if name)),
            None if columns.key is None else normalize("NFC", row[columns.key]) or None,
        )
        for row, entry, own in zip(rows, entries, cells, strict=True)
    ]


def _rows(table: InputFile) -> list[Row]:
    data = storage.read(table.path, stamp=table.stamp)
    try:
        if data.startswith(b"\x1f\x8b"):  # As stored with `Content-Encoding: gzip`.
            data = gzip.decompress(data)
        text = data.decode(json.detect_encoding(data))
        if "\0" in text:
            raise ValueError("it has a zero byte")
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise Failure(
            f"{table.path} is not UTF-8 or UTF-16 text ({error}). Save it as 'CSV UTF-8'."
        ) from None

    def fit(delimiter: str) -> tuple[int, int]:
        sample: list[Row] = []
        with suppress(Failure):  # Under the wrong delimiter, quotes make no sense.
            sample += itertools.islice(_parse(table.path, text, delimiter), SAMPLE_ROWS)
        with_image = [row for row in sample if any(map(file_kinds.is_image_name, row.cells))]
        return len(with_image), sum(len(row.cells) > 1 for row in with_image or sample)

    rows = list(_parse(table.path, text, max(",;\t|", key=fit)))
    if not rows:
        raise Failure(f"{table.path} is empty. A label CSV has rows such as: photos/1.jpg,cat")
    return rows


def _parse(source: str, text: str, delimiter: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for raw in reader:
            cells = [cell.lstrip("\ufeff").strip() for cell in raw]
            if any(cells):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise Failure(
            f"{source}, line {line}: {error}. A quote is probably left open; "
            "one inside a quoted value is written twice."
        ) from None


def _resolve(folder: str, cell: str) -> str:
    if storage.is_remote(cell):
        return cell
    path = cell.removeprefix("file://").replace("\\", "/")
    if storage.is_remote(folder) and not path.startswith("/"):
        return "gs://" + posixpath.normpath(storage.join(folder.removeprefix("gs://"), path))
    return storage.absolute(path if path.startswith("~/") else storage.join(folder, path))


def _locate(folder: str, cells: list[str]) -> list[Entry]:
    """macOS writes an accent as a character of its own, so a name and its cell may differ."""
    paths = [_resolve(folder, cell) for cell in cells]
    found = _stat_all(paths)
    for form in "NFC", "NFD":
        respelt = {
            path: _resolve(folder, other)
            for cell, path in zip(cells, paths, strict=True)
            if not found.get(path) and (other := normalize(form, cell)) != cell
        }
        others = _stat_all(respelt.values())
        found |= {path: others.get(other) for path, other in respelt.items()}
    return [found.get(path) or Entry(path, 0, "") for path in paths]


def _stat_all(paths: Iterable[str]) -> dict[str, Entry | None]:
    entries = {}
    remote: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        if storage.is_remote(path):
            remote[posixpath.dirname(path)].append(path)
        else:
            entries[path] = storage.stat(path)

    def look_in(folder: str) -> list[Entry | None]:
        if len(remote[folder]) < _WORTH_LISTING:
            return [storage.stat(path) for path in remote[folder]]
        wanted = set(remote[folder])
        return [entry for entry in storage.backend(folder).walk(folder) if entry.path in wanted]

    if remote:
        for found in storage.overlap(look_in, remote, near=next(iter(remote))):
            entries.update({entry.path: entry for entry in found if entry})
    return entries


def _split(table: InputFile, row: Row, column: int | None) -> str | None:
    if column is None or row[column].lower() in csv_columns.NO_SPLIT:
        return table.split
    try:
        split = split_names.canonical(row[column])
    except BadSettings as error:
        raise Failure(f"{table.path}, line {row.line}: {error}") from None
    if table.split not in (None, split):
        raise Failure(
            f"{table.path} is assigned to {table.split!r}, but line {row.line} says "
            f"{row[column]!r}. Give the CSV without '{table.split}=' to follow its own splits."
        )
    return split


def _label_parser(source: str, cells: set[str]) -> Callable[[str], list[str]]:
    """How to get the labels from a cell. What all the cells share shows whether they are lists."""
    unclear = sorted(cell for cell in cells if "," in cell)
    if unclear and all(map(_NUMBERS.fullmatch, cells)):
        raise Failure(
            f"{source} has the label {unclear[0]!r}, which may be one number or two labels. "
            "Write numbers like 1234.5, and give each label its own column."
        )
    if all(cell[0] + cell[-1] == "[]" for cell in cells):
        with suppress(SyntaxError):
            return {cell: _list_items(cell[1:-1]) for cell in cells}.__getitem__
    for separator in ";|,":
        pieces = {cell: [piece.strip() for piece in cell.split(separator)] for cell in cells}
        uses = Counter(piece for own in pieces.values() for piece in set(own))
        # Commas also occur inside names, as in "Paris, France", so they need more evidence.
        if any(
            cells.issuperset(own) if separator == "," else any(uses[piece] > 1 for piece in own)
            for own in pieces.values()
            if len(own) > 1
        ):
            return pieces.__getitem__
    return lambda cell: [cell]


def _list_items(text: str) -> list[str]:
    """Inside brackets. NumPy prints no commas between items, and Spark no quotes around them."""
    if _NUMBERS.fullmatch(text):
        return text.replace(",", " ").split()
    items = _LIST_ITEM.findall(text)
    return [ast.literal_eval(quoted) if quoted else bare.strip() for quoted, bare in items]
