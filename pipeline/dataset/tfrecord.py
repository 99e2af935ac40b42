"""TFRecord files: each record is its length, a checksum, its bytes and another checksum."""

import io
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import TypeVar

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip

from pipeline.dataset import storage
from pipeline.dataset.compression import GZIP_ERRORS, GZIP_MAGIC
from pipeline.dataset.examples import by_length, concatenate
from pipeline.errors import FileFault

Crc = TypeVar("Crc", int, np.ndarray)

HEADER_BYTES = 12
FOOTER_BYTES = 4


def _masked(crc: Crc) -> Crc:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _checksums(records: list[bytes]) -> np.ndarray:
    return _masked(np.fromiter(map(google_crc32c.value, records), np.uint32, len(records)))


@lru_cache(1 << 15)
def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + struct.pack("<I", _masked(google_crc32c.value(packed)))


def frame(records: pa.Array) -> memoryview:
    """The bytes that a file holds for these records."""
    checksums = pa.array(_checksums(records.to_numpy(zero_copy_only=False).tolist()))
    footers = checksums.view(pa.binary(FOOTER_BYTES)).cast(pa.binary())
    framed = concatenate(by_length(pc.binary_length(records), _header), records, footers)
    return memoryview(framed.buffers()[2])[: framed.total_values_length].cast("B")


def read(path: str, chunk_bytes: int = 1 << 20) -> Iterator[list[bytes]]:
    """The records of a plain or gzip file, in batches, with every checksum checked.

    A reader that wants only the head of a file passes a small `chunk_bytes` and stops early.
    """
    file = io.BufferedReader(storage.Chunks(storage.stream(path, chunk_bytes)), chunk_bytes)
    head = file.peek(HEADER_BYTES)[:HEADER_BYTES]
    is_gzip = head.startswith(GZIP_MAGIC) and head != _header(int.from_bytes(head[:8], "little"))
    source = igzip.GzipFile(fileobj=file) if is_gzip else file

    def damaged(offset: int, fault: str) -> FileFault:
        where = f"byte {offset:,}" + (" of its decompressed content" if is_gzip else "")
        return FileFault(f"{path} is damaged at {where}: {fault}.")

    data, offset, wanted = b"", 0, 0
    try:
        while chunk := source.read(max(chunk_bytes, wanted)):
            data += chunk
            records, footers, start, wanted = [], [], 0, 0
            while (body := start + HEADER_BYTES) <= len(data):
                length = int.from_bytes(data[start : start + 8], "little")
                if data[start:body] != _header(length):
                    raise damaged(offset + start, "a record's length fails its checksum")
                end = body + length
                if end + FOOTER_BYTES > len(data):
                    wanted = min(length, len(data))  # Grows fast, yet never trusts the length.
                    break
                records.append(data[body:end])
                start = end + FOOTER_BYTES
                footers.append(data[end:start])
            wrong = np.flatnonzero(_checksums(records) != np.frombuffer(b"".join(footers), "<u4"))
            if len(wrong):
                before = sum(HEADER_BYTES + len(r) + FOOTER_BYTES for r in records[: wrong[0]])
                raise damaged(offset + before, "a record fails its checksum")
            data, offset = data[start:], offset + start
            if records:
                yield records
    except GZIP_ERRORS as error:
        raise damaged(offset, f"its gzip stream breaks soon after ({error})") from None
    if data:
        raise damaged(offset, "the file ends inside a record")
