"""However a file is cut, its lines come out as in a serial read, or the read fails."""

import bz2
import gzip
import io
import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.dataset import storage
from pipeline.errors import FileFault
from pipeline.inputs import bz2_blocks, ranges
from pipeline.inputs.source import Source


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("ranges") / "input"


def source_of(path):
    entry = storage.stat(str(path))
    return Source(entry.path, entry.size, entry.stamp).with_tail()


def read(source, range_bytes):
    codec, found, spans = ranges.codec_of(source), [], []
    for cut in ranges.cut(source.size, codec, range_bytes):
        part = ranges.Range(source, codec, *cut)
        found += [line for lines in part.lines(part.text()) for line in lines]
        spans += part.spans
    if codec == "bz2":
        bz2_blocks.check_spans(source.path, source.size, spans)
    return found


def read_bytes(path, data, range_bytes):
    path.write_bytes(data)
    return read(source_of(path), range_bytes)


def serial(text):
    return io.BytesIO(text).readlines()


def prose(size, seed=0, alphabet=b"abcdefghijklmnopqrstuvw \n"):
    return bytes(random.Random(seed).choices(alphabet, k=size))


texts = st.lists(st.sampled_from([b"\n", b"\r\n", b"a", b"bc", b"x" * 40])).map(b"".join)


@given(texts, st.integers(1, 50))
def test_plain_lines_come_out_once_at_any_range_size(file, text, range_bytes):
    assert read_bytes(file, text, range_bytes) == serial(text)


@given(st.lists(st.tuples(texts, st.integers(1, 9)), min_size=1, max_size=6), st.integers(1, 90))
def test_joined_bz2_streams_of_any_block_size_some_empty(file, streams, range_bytes):
    data = b"".join(bz2.compress(text, level) for text, level in streams)
    assert read_bytes(file, data, range_bytes) == serial(b"".join(text for text, _ in streams))


BLOCKS_TEXT = prose(650_000)
BLOCKS = bz2.compress(BLOCKS_TEXT, 1)


@settings(max_examples=20)
@given(st.integers(5_000, len(BLOCKS)))
def test_one_bz2_stream_of_many_blocks(file, range_bytes):
    assert read_bytes(file, BLOCKS, range_bytes) == serial(BLOCKS_TEXT)


def test_a_range_may_start_at_any_byte_around_a_mark(file):
    file.write_bytes(BLOCKS)
    source, mark = source_of(file), bz2_blocks.find_marks(BLOCKS)[3].bit // 8
    for cut in range(mark - 2, mark + 8):
        halves = [ranges.Range(source, "bz2", *ends) for ends in ((0, cut), (cut, source.size))]
        found = [line for half in halves for lines in half.lines(half.text()) for line in lines]
        assert found == serial(BLOCKS_TEXT)


def test_a_range_decodes_only_its_own_part(file):
    file.write_bytes(BLOCKS)
    last_third = ranges.Range(source_of(file), "bz2", len(BLOCKS) * 2 // 3, len(BLOCKS))
    text = b"".join(last_third.text())
    assert BLOCKS_TEXT.endswith(text)
    assert 0 < len(text) < len(BLOCKS_TEXT) / 2


@pytest.mark.parametrize("compress", [bytes, lambda text: bz2.compress(text, 1)])
def test_a_line_that_spans_whole_ranges(file, compress):
    text = b"first\n" + prose(3_000_000, alphabet=b"abcdefgh") + b"\nlast"
    assert read_bytes(file, compress(text), 200_000) == serial(text)


@pytest.mark.parametrize("range_bytes", [1_000, 68_311, 10**9])
def test_public_bz2_files(public_data, range_bytes):
    paths = sorted((public_data / "bzip2").glob("*.bz2"))
    assert len(paths) == 7
    for path in paths:
        assert read(source_of(path), range_bytes) == serial(bz2.decompress(path.read_bytes()))


def test_a_block_that_ends_at_any_bit_decodes_in_silence(file, capfd):
    for count in range(1, 40):
        text = b"".join(b"%d\n" % n for n in range(count))
        file.write_bytes(bz2.compress(text))
        assert read(source_of(file), 10**9) == serial(text)
    assert capfd.readouterr().err == ""


def text_that_spells(mark):
    """A block's header maps the bytes that it uses, so choosing them writes any bits there."""
    bits = f"{mark:048b}"
    alphabet = bytes(16 + at for at, bit in enumerate(bits) if bit == "1") + b"\n"
    rng, text = random.Random(1), bytearray(b"\n")
    while len(text) < 250_000:  # A run of four would add its count to the alphabet.
        text.append(rng.choice([byte for byte in alphabet if byte != text[-1]]))
    return bytes(text)


@pytest.mark.parametrize("mark", [bz2_blocks.BLOCK_MARK, bz2_blocks.END_MARK])
def test_a_chance_mark_inside_a_block_changes_nothing(file, mark):
    text = text_that_spells(mark)
    data = bz2.compress(text, 1)
    marks = bz2_blocks.find_marks(data)
    assert len(marks) == 3 + 3 + 1
    between_real_and_false = marks[2].bit // 8 + 3
    for range_bytes in (9_000, 50_000, len(data)):
        assert read_bytes(file, data, range_bytes) == serial(text)
    source, spans, found = source_of(file), [], []
    for ends in ((0, between_real_and_false), (between_real_and_false, len(data))):
        found += bz2_blocks.decode(source, *ends, spans)
    bz2_blocks.check_spans(source.path, source.size, spans)
    assert b"".join(found) == text


def flipped(data, bit):
    damaged = bytearray(data)
    damaged[bit // 8] ^= 0x80 >> bit % 8
    return bytes(damaged)


@pytest.mark.parametrize("range_bytes", [30_000, len(BLOCKS)])
@pytest.mark.parametrize("into_block", [5, 60, 4_000])
@pytest.mark.parametrize("block", [0, 3, 6])
def test_a_flipped_bit_in_a_mark_or_a_block_is_a_fault(file, block, into_block, range_bytes):
    marks = bz2_blocks.find_marks(BLOCKS)
    with pytest.raises(FileFault, match=r"at byte [\d,]+") as fault:
        read_bytes(file, flipped(BLOCKS, marks[block].bit + into_block), range_bytes)
    offsets = {marks[block].bit // 8, marks[max(block - 1, 0)].bit // 8}
    assert any(f"byte {offset:,}." in str(fault.value) for offset in offsets)


def test_a_block_that_was_cut_out_whole_fails_the_streams_checksum(file):
    marks, size = bz2_blocks.find_marks(BLOCKS), len(BLOCKS) * 8
    bits = f"{int.from_bytes(BLOCKS):0{size}b}"[: marks[-1].bit + 80]
    bits = bits[: marks[2].bit] + bits[marks[3].bit :]
    bits += "0" * (-len(bits) % 8)
    with pytest.raises(FileFault, match="corrupt"):
        read_bytes(file, int(bits, 2).to_bytes(len(bits) // 8), 40_000)


@pytest.mark.parametrize("cut", [len(BLOCKS) // 2, -11, -1])
def test_a_truncated_bz2_is_refused_from_its_last_bytes(file, cut):
    file.write_bytes(BLOCKS[:cut])
    with pytest.raises(FileFault, match="cut short"):
        ranges.codec_of(source_of(file))


SMALL_TEXTS = [prose(900, seed) for seed in range(3)]
SMALL = {codec: b"".join(map(codec.compress, SMALL_TEXTS)) for codec in (bz2, gzip)}


@settings(max_examples=400)
@given(st.sampled_from([bz2, gzip]), st.data(), st.integers(50, 2_000))
def test_damage_never_loses_or_repeats_a_line_without_failing(file, codec, data, range_bytes):
    good = SMALL[codec]
    start = data.draw(st.integers(4, len(good) - 1))
    removed, added = data.draw(st.integers(0, 30)), data.draw(st.binary(max_size=12))
    damaged = good[:start] + added + good[start + removed :]
    try:
        found = read_bytes(file, damaged, range_bytes)
    except FileFault:
        return
    assert found == serial(b"".join(SMALL_TEXTS))


def test_gzip_without_its_trailer_is_a_fault(file):
    with pytest.raises(FileFault, match="cut short"):
        read_bytes(file, gzip.compress(b"a\nb\n")[:-8], 100)


def test_a_growing_log_gives_the_whole_lines_that_were_listed(file):
    file.write_bytes(b"one\ntwo\nthr")
    listed = source_of(file)
    with file.open("ab") as log:
        log.write(b"ee\nfour\n")
    assert read(listed, 5) == [b"one\n", b"two\n"]


@pytest.mark.parametrize("replacement", [b"uno\ndos\n", b"uno\n", b"uno\ndos\ntres\n"])
def test_a_file_that_is_written_anew_during_the_run_is_a_fault(file, replacement):
    file.write_bytes(b"one\ntwo\n")
    listed = source_of(file)
    time.sleep(0.02)  # A file's times move in ticks.
    file.write_bytes(replacement)
    with pytest.raises(FileFault, match="replaced during the run"):
        read(listed, 100)


def test_a_line_past_the_limit_is_refused_before_it_is_all_read(file):
    endless = bz2.compress(b"x" * (8 << 20)) * 5_000
    with pytest.raises(FileFault, match="limit of 32 MiB"):
        read_bytes(file, endless, len(endless))
