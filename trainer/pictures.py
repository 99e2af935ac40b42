"""Encoded images to uint8 squares, in the input pipeline and in the exported model alike.

Pictures are shifted at random but never mirrored: that would turn a left into a right.
"""

import functools

import tensorflow as tf

THUMBNAIL_SIDE = 64
"""Up to this, every pixel counts, so the whole picture is kept."""
TRIM = 8
"""A crop leaves out up to an eighth of the shorter side. So 224 of 256 needs no resizing."""


def decode(encoded: tf.Tensor, side: int, seed: tf.Tensor | None = None) -> tf.Tensor:
    """The middle of each picture or, with a `seed` of two numbers, a place at random."""
    one = _crop if side > THUMBNAIL_SIDE else _whole if seed is None else _shifted
    shape = [tf.size(encoded), 2]
    places = tf.fill(shape, 0.5) if seed is None else tf.random.stateless_uniform(shape, seed)
    return tf.map_fn(
        lambda each: tf.ensure_shape(one(each[0], each[1], side), [side, side, 3]),
        (encoded, places),
        fn_output_signature=tf.uint8,
    )


def _whole(encoded: tf.Tensor, _place: tf.Tensor, side: int) -> tf.Tensor:
    return _resized(_pixels(encoded), side)


def _shifted(encoded: tf.Tensor, place: tf.Tensor, side: int) -> tf.Tensor:
    pixels = _whole(encoded, place, side)
    margin = side // 16
    padded = tf.pad(pixels, [[margin, margin], [margin, margin], [0, 0]], "SYMMETRIC")
    top, left = tf.unstack(tf.cast(place * (2 * margin + 1), tf.int32))
    return tf.slice(padded, [top, left, 0], [side, side, 3])


def _crop(encoded: tf.Tensor, place: tf.Tensor, side: int) -> tf.Tensor:
    def window(shape: tf.Tensor) -> tf.Tensor:
        shorter = tf.reduce_min(shape)
        size = tf.maximum(shorter - shorter // TRIM, tf.minimum(shorter, side))
        corner = tf.cast(tf.cast(shape - size, tf.float32) * place + 0.5, tf.int32)
        return tf.concat([corner, [size, size]], axis=0)

    def only_the_window() -> tf.Tensor:
        shape = tf.image.extract_jpeg_shape(encoded)[:2]
        decode = functools.partial(tf.io.decode_and_crop_jpeg, channels=3, fancy_upscaling=False)
        # Decoding at half the size costs less than at the full size, and spares most of a resize.
        return tf.cond(
            tf.reduce_min(shape) >= 2 * side,
            lambda: decode(encoded, window(shape // 2), ratio=2),
            lambda: decode(encoded, window(shape)),
        )

    def all_then_the_window() -> tf.Tensor:
        pixels = _pixels(encoded)
        top, left, height, width = tf.unstack(window(tf.shape(pixels)[:2]))
        return tf.slice(pixels, [top, left, 0], [height, width, 3])

    return _resized(tf.cond(tf.io.is_jpeg(encoded), only_the_window, all_then_the_window), side)


def _pixels(encoded: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_image(encoded, channels=3, expand_animations=False)


def _resized(pixels: tf.Tensor, side: int) -> tf.Tensor:
    def resize(antialias: bool) -> tf.Tensor:
        floats = tf.cast(pixels, tf.float32)  # Only these have vectorised code.
        resized = tf.image.resize(floats, [side, side], antialias=antialias)
        return tf.cast(resized + 0.5, tf.uint8)

    height, width, _ = tf.unstack(tf.shape(pixels), 3)
    # Antialiasing is several times slower, and only shrinking needs it.
    return tf.cond(
        (height == side) & (width == side),
        lambda: pixels,
        lambda: tf.cond(height + width > 2 * side, lambda: resize(True), lambda: resize(False)),
    )
