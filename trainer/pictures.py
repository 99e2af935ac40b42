"""Encoded images to uint8 squares, in the input pipeline and in the exported model alike.

Pictures are shifted at random but never mirrored: that would turn a left into a right.
"""

import tensorflow as tf

THUMBNAIL_SIDE = 64
"""Up to this, every pixel counts, so the whole picture is kept."""
TRIM = 8
"""A crop leaves out up to an eighth of the shorter side. So 224 of 256 needs no resizing."""


def decode(encoded: tf.Tensor, side: int, jitter: bool = False) -> tf.Tensor:
    one = _whole if side <= THUMBNAIL_SIDE else _crop
    return tf.map_fn(
        lambda picture: tf.ensure_shape(one(picture, side, jitter), [side, side, 3]),
        encoded,
        fn_output_signature=tf.uint8,
    )


def _whole(encoded: tf.Tensor, side: int, jitter: bool) -> tf.Tensor:
    pixels = _resized(_pixels(encoded), side)
    if not jitter:
        return pixels
    margin = side // 16
    padded = tf.pad(pixels, [[margin, margin], [margin, margin], [0, 0]], "SYMMETRIC")
    top, left = tf.unstack(tf.random.uniform([2], 0, 2 * margin + 1, tf.int32))
    return tf.slice(padded, [top, left, 0], [side, side, 3])


def _crop(encoded: tf.Tensor, side: int, jitter: bool) -> tf.Tensor:
    def window(shape: tf.Tensor) -> tf.Tensor:
        shorter = tf.reduce_min(shape[:2])
        size = tf.maximum(shorter - shorter // TRIM, tf.minimum(shorter, side))
        place = tf.random.uniform([2]) if jitter else 0.5
        corner = tf.cast(tf.cast(shape[:2] - size, tf.float32) * place + 0.5, tf.int32)
        return tf.concat([corner, [size, size]], axis=0)

    def only_the_window() -> tf.Tensor:
        return tf.io.decode_and_crop_jpeg(
            encoded, window(tf.image.extract_jpeg_shape(encoded)), 3, fancy_upscaling=False
        )

    def all_then_the_window() -> tf.Tensor:
        pixels = _pixels(encoded)
        top, left, height, width = tf.unstack(window(tf.shape(pixels)))
        return tf.slice(pixels, [top, left, 0], [height, width, 3])

    return _resized(tf.cond(tf.io.is_jpeg(encoded), only_the_window, all_then_the_window), side)


def _pixels(encoded: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_image(encoded, channels=3, expand_animations=False)


def _resized(pixels: tf.Tensor, side: int) -> tf.Tensor:
    def resize(antialias: bool) -> tf.Tensor:
        resized = tf.image.resize(pixels, [side, side], antialias=antialias)
        return tf.cast(resized + 0.5, tf.uint8)

    height, width, _ = tf.unstack(tf.shape(pixels), 3)
    # Antialiasing is several times slower, and only shrinking needs it.
    return tf.cond(
        (height == side) & (width == side),
        lambda: pixels,
        lambda: tf.cond(height + width > 2 * side, lambda: resize(True), lambda: resize(False)),
    )
