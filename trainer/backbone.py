"""A pretrained KerasHub backbone, as a model from uint8 squares to one vector each."""

import keras

from pipeline.errors import Failure

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
USUAL_SIDE = 224


def load(preset: str) -> keras.Model:
    import huggingface_hub
    import keras_hub  # Slow to import, and most jobs do without it.

    huggingface_hub.utils.disable_progress_bars()
    try:
        converter = keras_hub.layers.ImageConverter.from_preset(preset)
        side = converter.image_size[0] if converter and converter.image_size else USUAL_SIDE
        backbone = keras_hub.models.Backbone.from_preset(preset, image_shape=(side, side, 3))
    except Exception as error:  # Each hub, and each step of a download, raises its own kind.
        raise Failure(
            f"The backbone {preset} did not load: {str(error).strip()[:300]}\nCheck its name and "
            "the network. It must be a KerasHub image preset or a folder that holds one; "
            "--backbone none trains from scratch and downloads nothing."
        ) from None
    pixels = keras.Input((side, side, 3), dtype="uint8")
    if converter:
        scale = keras.layers.Rescaling(converter.scale or 1.0, converter.offset or 0.0)
    else:
        scale = keras.layers.Normalization(
            mean=[255 * mean for mean in IMAGENET_MEAN],
            variance=[(255 * deviation) ** 2 for deviation in IMAGENET_DEVIATION],
        )
    scaled = scale(keras.ops.cast(pixels, "float32"))
    found = backbone(keras.tree.map_structure(lambda _: scaled, backbone.input))
    if len(found.shape) == 4:
        vector = keras.ops.mean(found, axis=(1, 2))
    else:  # A transformer's class token, and its patches.
        vector = keras.ops.concatenate([found[:, 0], keras.ops.mean(found[:, 1:], axis=1)], axis=1)
    for layer in backbone._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False  # Small batches would wreck the pretrained statistics.
    return keras.Model(pixels, keras.layers.LayerNormalization(center=False, scale=False)(vector))
