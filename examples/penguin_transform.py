"""A transform of one's own, for the penguins: `shardmill preprocess --transform THIS_FILE`."""

import tensorflow_transform as tft


def preprocessing_fn(inputs):
    def column(name):
        """One value a record. Analyzers skip NaN, and the trainer reads it as 0."""
        return inputs[name].to_tensor(default_value=float("nan"), shape=[None, 1])

    return {
        "beak_shape": tft.scale_to_z_score(column("Beak Length (mm)") / column("Beak Depth (mm)")),
        "flipper": tft.scale_to_z_score(inputs["Flipper Length (mm)"]),
        "mass": tft.bucketize(inputs["Body Mass (g)"], num_buckets=4),
        "island": tft.compute_and_apply_vocabulary(inputs["Island"]),
    }
