"""Tells data from the other files that folders collect, and JSON from images."""

import json
import posixpath
import re
from collections.abc import Sequence
from typing import Literal

from pipeline.dataset import storage
from pipeline.errors import Failure
from pipeline.inputs.files import InputFile

Kind = Literal["json", "images"]

_SNIFF_BYTES = 4096
_SNIFF_FILES = 20


def _suffixes(words: str) -> tuple[str, ...]:
    return tuple(f".{word}" for word in words.split())


_IMAGES = _suffixes("apng avif bmp gif heic heif hif jfif jp2 jpe jpeg jpg pbm pgm png pnm ppm")
_IMAGES += _suffixes("tif tiff webp")
_JSON = _suffixes("geojson geojsonl json jsonl jsonlines ndjson")
_TABLES = _suffixes("csv tsv")
_DOCUMENTS = _suffixes("cfg doc docx htm html ini ipynb md pdf py rst rtf sh toml xls xlsx xml")
_DOCUMENTS += _suffixes("asc crc md5 sha1 sha256 sig torrent url xmp yaml yml")
_TEXT = _suffixes("log txt") + _TABLES
_NOT_PICTURES = _suffixes("7z aae avi m4v mat mkv mov mp3 mp4 npy rar tar tgz wav webm zip")

_JUNK_FOLDER_OR_FILE = re.compile(
    r"(^|/)(\.|(__MACOSX|__pycache__|_temporary|@eaDir|\$RECYCLE\.BIN)/)"
)
_JUNK_NAME = re.compile(
    r"(eh)?thumbs\.db|icon\r|_success|_(common_)?metadata|_(started|committed)_\w+"
    r"|(readme|licen[cs]e|copying|notice|changelog|authors|(md5|sha\d+)sums?)(\.txt)?"
    r"|.*(~|_\$folder\$|:zone\.identifier|\.shardmill-partial)",
    re.IGNORECASE,
)
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM|....ftyp|P[1-6]\s", re.DOTALL
)


def is_junk(name: str) -> bool:
    """Whether a path inside an input is a licence, or left there by a system or a tool."""
    return bool(_JUNK_FOLDER_OR_FILE.search(name) or _JUNK_NAME.fullmatch(posixpath.basename(name)))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_IMAGES)


def is_table_name(name: str) -> bool:
    return name.lower().endswith(_TABLES)


def _by_name(file: InputFile) -> Kind | None:
    if is_image_name(file.name):
        return "images"
    stem = file.name.lower().removesuffix(".gz").removesuffix(".bz2")
    return "json" if stem.endswith(_JSON) else None


def _by_content(file: InputFile) -> Kind | None:
    head = storage.read(file.path, 0, min(file.size, _SNIFF_BYTES)) if file.size else b""
    if _IMAGE_START.match(head):
        return "images"
    text = head.decode(json.detect_encoding(head), "replace")
    # A rotated log may start in the middle of a line.
    looks_like_json = re.match(r'(.*\n(?=\{".*\}\s*\n))?\s*(\[\s*)?\{\s*["}]', text)
    return "json" if looks_like_json or head.startswith((b"\x1f\x8b", b"BZh")) else None


def kind_of(file: InputFile) -> Kind:
    """The kind of a file that the user named. What is no image is left to the JSON reader."""
    return _by_name(file) or _by_content(file) or "json"


def select(files: Sequence[InputFile], source: str) -> tuple[Kind, list[InputFile]]:
    """The kind of a folder's files, and those that may be data.

    A file of unknown type stays in, so that it is either read or refused by name.
    """
    files = [file for file in files if not file.name.lower().endswith(_DOCUMENTS)]
    examples = {_by_name(file): file for file in reversed(files)}
    if not examples.keys() - {None}:
        examples = {_by_content(file): file for file in reversed(files[:_SNIFF_FILES])}
    if "images" in examples and "json" in examples:
        raise mixed_kinds(source, examples["images"], examples["json"])
    if "images" in examples:
        return "images", [f for f in files if not f.name.lower().endswith(_TEXT + _NOT_PICTURES)]
    return "json", [
        file
        for file in files
        if not file.name.lower().endswith(_TEXT) or _by_content(file) == "json"
    ]


def mixed_kinds(source: str, image: InputFile, records: InputFile) -> Failure:
    return Failure(
        f"{source} holds both images ({image.path}) and JSON ({records.path}), and a dataset is "
        "made of one kind. Choose the files with a glob, such as 'FOLDER/**/*.jpg'."
    )
