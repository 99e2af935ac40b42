import gzip
import io
import struct
import zlib
from contextlib import suppress

import cv2
import numpy as np
import pillow_heif
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

from pipeline.errors import BadRecord
from pipeline.inputs.images import prepare

pillow_heif.register_heif_opener()

UNSUPPORTED = {"testorig12.jpg", "hpredict_cmyk.tiff", "rgb32f_bw.tiff", "rgb32f_color.tiff"}


def scene(width=96, height=64):
    """No two corners are alike."""
    x, y = np.meshgrid(np.linspace(0, 255, width), np.linspace(0, 255, height))
    return Image.fromarray(np.dstack([x, y, (x + y) / 2]).astype(np.uint8))


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def stored(data, size=256):
    """The pixels that TensorFlow sees, without being told the number of channels."""
    picture = prepare(data, size)
    pixels = tf.io.decode_image(picture.encoded).numpy()
    assert pixels.shape == (picture.height, picture.width, 3)
    assert Image.open(io.BytesIO(picture.encoded)).format.lower() == picture.format
    return pixels


def psnr(pixels, image):
    size = pixels.shape[1::-1]
    return cv2.PSNR(pixels, np.asarray(image.resize(size, Image.Resampling.LANCZOS)))


def over_white(rgba):
    alpha = rgba[..., 3:] / 255
    return np.rint(rgba[..., :3] * alpha + 255 * (1 - alpha)).astype(np.uint8)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    tags[0x010F] = "SECRET"
    tags.get_ifd(0x8825)[0x12] = "SECRET place"
    return tags


@pytest.mark.parametrize(
    ("before", "size", "after"),
    [
        ((96, 64), 32, (48, 32)),
        ((64, 97), 40, (40, 61)),
        ((1001, 333), 20, (60, 20)),
        ((96, 64), 64, (96, 64)),
        ((96, 64), 256, (96, 64)),
        ((600, 400), 0, (600, 400)),
        ((9, 2), 1, (4, 1)),
    ],
)
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_shrinks_the_shorter_side_and_never_enlarges(kind, before, size, after):
    assert stored(saved(scene(*before), kind), size).shape[1::-1] == after


@given(
    st.integers(1, 400), st.integers(1, 400), st.integers(1, 40), st.sampled_from(["JPEG", "BMP"])
)
def test_any_shape_keeps_its_aspect(width, height, size, kind):
    picture = prepare(saved(scene(width, height), kind), size)
    ratio = min(1, size / min(width, height))
    assert min(picture.width, picture.height) == min(size, width, height)
    assert (picture.width, picture.height) == pytest.approx(
        (width * ratio, height * ratio), abs=0.51
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_turns_upright_and_drops_exif(kind, orientation):
    data = (
        saved(scene(), kind, exif=exif(orientation).tobytes(), quality=95)
        if kind != "TIFF"
        else saved(scene(), kind, tiffinfo={0x0112: orientation})
    )
    tagged = scene()
    tagged.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(tagged)
    assert stored(data, 0).shape[1::-1] == upright.size
    for size in 0, 32:
        assert psnr(stored(data, size), upright) > 30
        assert b"SECRET" not in prepare(data, size).encoded


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_a_jpeg_that_needs_no_change_keeps_its_picture_and_nothing_else(options):
    plain = saved(scene(), "JPEG", **options)
    tagged = saved(scene(), "JPEG", exif=exif(1), comment="SECRET", xmp=b"SECRET", **options)
    late_comment = tagged[:-2] + b"\xff\xfe\x00\x08SECRET\xff\xd9"
    for data in tagged, late_comment, tagged + tagged, gzip.compress(tagged):
        assert prepare(data, 256).encoded == plain


def test_jpegs_in_other_colour_spaces_become_rgb():
    assert psnr(stored(saved(scene(), "JPEG", keep_rgb=True)), scene()) > 40
    assert psnr(stored(saved(scene().convert("CMYK"), "JPEG")), scene()) > 40
    grey = scene().convert("L")
    assert psnr(stored(saved(grey, "JPEG")), grey.convert("RGB")) > 40


def test_harmless_faults_in_a_jpeg_are_forgiven():
    data = saved(scene(), "JPEG")
    padded = data[:-2] + b"\x01" * 20 + data[-2:]
    broken_exif = saved(scene(), "JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xff")
    for faulty in padded, broken_exif:
        assert psnr(stored(faulty), scene()) > 35


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled(kind):
    data = saved(Image.fromarray(np.array([[0, 32768, 65535]], np.uint16)), kind)
    assert stored(data)[0, :, 0].tolist() == [0, 128, 255]


def test_floats_are_scaled_or_refused():
    values = np.array([[0, 0.5, 1]], np.float32)
    assert stored(saved(Image.fromarray(values), "TIFF"))[0, :, 0].tolist() == [0, 128, 255]
    with pytest.raises(BadRecord, match=r"values run from 0\.0 to 900"):
        prepare(saved(Image.fromarray(values * 900), "TIFF"), 256)


def test_transparency_is_laid_over_white():
    rgba = Image.fromarray(np.array([[[9, 9, 9, 0], [0, 0, 0, 128], [255, 0, 0, 255]]], np.uint8))
    assert stored(saved(rgba, "PNG")).tolist() == [[[255] * 3, [127] * 3, [255, 0, 0]]]
    palette = Image.new("P", (1, 1))
    palette.putpalette([10, 20, 30])
    for kind in "PNG", "GIF":
        assert stored(saved(palette, kind, transparency=0)).tolist() == [[[255] * 3]]


@pytest.mark.parametrize("mode", ["1", "P"])
def test_converts_before_resizing(mode):
    checks = Image.fromarray(np.indices((64, 64)).sum(axis=0) % 2 == 0).convert(mode)
    assert np.abs(stored(saved(checks, "PNG"), 8) - 127.5).max() < 2


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "TIFF"])
def test_an_animation_gives_its_first_frame(kind):
    red, blue = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    data = saved(red, kind, save_all=True, append_images=[blue], lossless=True)
    assert stored(data)[0, 0].tolist() == [255, 0, 0]


def test_a_png_that_needs_no_change_keeps_its_picture_and_nothing_else():
    plain, notes = saved(scene(), "PNG", compress_level=2), PngImagePlugin.PngInfo()
    notes.add_text("Author", "SECRET")
    noted = saved(scene(), "PNG", compress_level=2, pnginfo=notes, dpi=(300, 300))
    assert prepare(noted + b"SECRET", 256).encoded == plain


@given(st.sampled_from([1, 3]), st.integers(1, 9), st.integers(1, 9), st.data())
def test_a_png_with_any_filters_is_kept_exactly_or_rejected(channels, width, height, data):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    row = st.binary(min_size=width * channels, max_size=width * channels)
    filters = [data.draw(st.sampled_from([0, 1, 2, 3, 4] * 9 + [5])) for _ in range(height)]
    rows = b"".join(bytes([each]) + data.draw(row) for each in filters)
    header = b"IHDR" + struct.pack(">IIBB3x", width, height, 8, channels - 1)
    hidden = data.draw(st.sampled_from([b"", b"SECRET"]))
    chunks = header, b"IDAT" + zlib.compress(rows) + hidden, b"IEND"
    png = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))
    if 5 in filters:
        with pytest.raises(BadRecord, match="damaged"):
            prepare(png, 256)
    else:
        assert np.array_equal(stored(png), Image.open(io.BytesIO(png)).convert("RGB"))
        assert b"SECRET" not in prepare(png, 256).encoded


def test_a_small_lossless_image_stays_exact():
    noise = np.random.default_rng(0).integers(0, 256, (28, 28), np.uint8)
    assert np.array_equal(stored(saved(Image.fromarray(noise), "PNG")), np.dstack([noise] * 3))


def claiming(width, height):
    """A PNG and a JPEG whose headers say that they have this size."""
    png, jpeg = saved(scene(), "PNG"), saved(scene(), "JPEG")
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    frame = jpeg.index(b"\xff\xc0") + 5
    return [
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
        jpeg[:frame] + struct.pack(">HH", height, width) + jpeg[frame + 4 :],
    ]


def half(data):
    return data[: len(data) * 2 // 3]


BAD = [
    (b"", "empty file"),
    (b"\n<!DOCTYPE html><p>404", "HTML"),
    (b"%!PS-Adobe-3.0 EPSF-3.0\n", "not an image"),
    (half(saved(scene(), "JPEG")), "damaged image: Premature end"),
    (half(saved(scene(), "JPEG")) + b"\xff\xd9", "damaged image: .*premature end"),
    (half(saved(scene(), "JPEG", progressive=True)), "damaged"),
    (half(saved(scene().convert("CMYK"), "JPEG")) + b"\xff\xd9", "damaged image"),
    *((half(saved(scene(), kind)), "damaged") for kind in ("PNG", "GIF", "BMP", "WEBP", "HEIF")),
    (half(gzip.compress(saved(scene(), "JPEG"))), "damaged gzip"),
    *((data, "too many pixels: 60000 x 60000") for data in claiming(60_000, 60_000)),
]


@pytest.mark.parametrize(("data", "reason"), BAD, ids=[reason for _, reason in BAD])
@pytest.mark.parametrize("size", [16, 256])
def test_rejects_with_a_reason(data, reason, size):
    with pytest.raises(BadRecord, match=reason):
        prepare(data, size)


@given(st.sampled_from(["JPEG", "PNG", "WEBP"]), st.integers(0, 10_000), st.binary(max_size=4))
def test_a_damaged_file_is_rejected_or_else_decodes_in_tensorflow(kind, at, patch):
    data = saved(scene(24, 16), kind, exif=exif(1))
    at %= len(data)
    with suppress(BadRecord):
        stored(data[:at] + patch + data[at + 1 :])


def test_pngsuite_matches_tensorflows_decoder(public_data):
    paths = sorted(public_data.glob("image-formats/pngsuite/*.png"))
    assert len(paths) > 170
    for path in paths:
        data = path.read_bytes()
        if path.name.startswith("x"):
            with pytest.raises(BadRecord):
                prepare(data, 256)
        else:
            has_alpha = b"tRNS" in data or path.name[5] == "a"
            expected = tf.io.decode_png(data, channels=3 + has_alpha).numpy()
            expected = over_white(expected) if has_alpha else expected
            assert np.abs(stored(data).astype(int) - expected).max() <= 1, path.name


def test_every_other_public_image_matches_a_plain_decode(public_data):
    folders = "apng", "gif", "heic", "jpeg", "tiff", "webp"
    paths = [path for name in folders for path in public_data.glob(f"image-formats/{name}/*")]
    assert len(paths) > 60
    for path in paths:
        if path.name in UNSUPPORTED:
            with pytest.raises(BadRecord, match="unsupported"):
                prepare(path.read_bytes(), 256)
            continue
        image = ImageOps.exif_transpose(Image.open(path))
        if image.mode == "I;16":
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        expected = Image.fromarray(over_white(np.asarray(image.convert("RGBA"))))
        assert psnr(stored(path.read_bytes()), expected) > 25, path.name


def test_cmyk_and_ycck_match_tensorflows_decoder(public_data):
    for name in "cymk", "four_components", "Kiara_limited_progressive_four_components":
        data = (public_data / f"image-formats/jpeg/{name}.jpg").read_bytes()
        assert cv2.PSNR(stored(data, 0), tf.io.decode_jpeg(data, channels=3).numpy()) > 35


def test_the_orientation_samples_all_come_out_alike(public_data):
    paths = sorted(public_data.glob("image-formats/exif-orientation/*.jpg"))
    first, *others = (stored(path.read_bytes()) for path in paths)
    assert [cv2.PSNR(first, other) > 22 for other in others] == [True] * 8  # Each has its digit.


@pytest.mark.parametrize("pattern", ["flowers/*/*.jpg", "camera/*.jpg"])
def test_photos_are_kept_exactly_or_resized_as_well_as_by_pillow(public_data, pattern):
    losses = []
    for path in public_data.glob(pattern):
        image = ImageOps.exif_transpose(Image.open(path))
        ours = Image.open(io.BytesIO(prepare(path.read_bytes(), 256).encoded))
        if min(image.size) <= 256:
            assert ours.tobytes() == image.tobytes()
            continue
        stock = saved(image.resize(ours.size, Image.Resampling.BILINEAR), "JPEG", quality=90)
        best = image.resize(ours.size, Image.Resampling.LANCZOS)
        losses.append(
            psnr(np.asarray(Image.open(io.BytesIO(stock))), best) - psnr(np.asarray(ours), best)
        )
    assert np.mean(losses) < 0.5
