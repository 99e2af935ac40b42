"""The `preprocessing_fn` of `--transform auto`.

Each analyzer has a fixed cost, so all numbers share one, and so do all categories.
"""

import tensorflow as tf
import tensorflow_transform as tft

from pipeline.dataset.manifest import Feature

MAX_CATEGORIES = 50_000
MAX_TOKENS = 100_000
MAX_WORDS = 1_000
"""Of one text. Later words are ignored."""
STEM_LETTERS = 4
MAX_DEVIATIONS = 10.0
"""One wild value must not swamp a record's other features."""

_STANDS_ALONE = r"[^\pL\pM\pN\s]|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"
"""Punctuation, symbols, and the letters of scripts that put no spaces between words."""


def preprocess(
    features: dict[str, Feature], inputs: dict[str, tf.RaggedTensor]
) -> dict[str, tf.Tensor | tf.RaggedTensor]:
    numbers, absences, categories, outputs = [], [], [], {}
    for index, (name, values) in enumerate(sorted(inputs.items())):
        feature = features[name]
        if feature.type == "text":
            outputs[f"text_{index}"] = _ids(_tokens(values), f"text_{index}", MAX_TOKENS)
        elif feature.type == "category" or _is_list_of_codes(feature):
            categories.append(_tagged(values, index))
        else:
            numbers.append(_numbers(values, feature.length or 1))
            absences.append(tf.equal(values.row_lengths(), 0))
    if numbers:
        # NaN marks a missing value: the statistics skip it, and it then stands at the mean.
        scaled = tft.scale_to_z_score(tf.concat(numbers, axis=1), elementwise=True)
        scaled = tf.where(tf.math.is_nan(scaled), tf.zeros_like(scaled), scaled)
        scaled = tf.clip_by_value(scaled, -MAX_DEVIATIONS, MAX_DEVIATIONS)
        outputs["numbers"] = tf.cast(scaled, tf.float32)
        outputs["missing"] = tf.cast(tf.stack(absences, axis=1), tf.float32)
    if categories:
        outputs["categories"] = _ids(_side_by_side(categories), "categories", MAX_CATEGORIES)
    return outputs


def _is_list_of_codes(feature: Feature) -> bool:
    return feature.type == "int" and feature.is_list and feature.length is None


def _numbers(values: tf.RaggedTensor, width: int) -> tf.Tensor:
    """A vector as it is. One number, or the mean of some, with its logarithm for long tails."""
    values = tf.cast(values, tf.float64)  # Timestamps differ in digits that float32 lacks.
    if width > 1:
        return values.to_tensor(default_value=float("nan"), shape=[None, width])
    total = tf.math.unsorted_segment_sum(values.values, values.value_rowids(), values.nrows())
    mean = total / tf.cast(values.row_lengths(), tf.float64)
    return tf.stack([mean, tf.sign(mean) * tf.math.log1p(tf.abs(mean))], axis=1)


def _tagged(values: tf.RaggedTensor, index: int) -> tf.RaggedTensor:
    """Keeps one feature's values apart from another's in the vocabulary that they share."""
    flat = values.values
    if flat.dtype == tf.string:
        flat = tf.strings.regex_replace(flat, r"[\r\n]", " ")  # A vocabulary has a value a line.
    else:
        flat = tf.strings.as_string(flat)
    return values.with_values(tf.strings.join([f"{index}=", flat]))


def _side_by_side(parts: list[tf.RaggedTensor]) -> tf.RaggedTensor:
    """`tf.concat(parts, axis=1)`, from a graph that is far quicker to build."""
    rows = tf.concat([part.value_rowids() for part in parts], axis=0)
    values = tf.concat([part.values for part in parts], axis=0)
    order = tf.argsort(rows, stable=True)
    return tf.RaggedTensor.from_row_splits(
        tf.gather(values, order), tf.add_n([part.row_splits for part in parts]), validate=False
    )


def _tokens(values: tf.RaggedTensor) -> tf.RaggedTensor:
    """Words, pairs of them, and each word's start, which its other forms are likely to share."""
    text = tf.strings.unsorted_segment_join(
        values.values, values.value_rowids(), values.nrows(), separator=" "
    )
    text = tf.strings.lower(text, encoding="utf-8")
    text = tf.strings.regex_replace(text, _STANDS_ALONE, r" \0 ")
    words = tf.strings.split(text)[:, :MAX_WORDS]
    stems = tf.strings.substr(words.values, 0, STEM_LETTERS, unit="UTF8_CHAR") + "~"
    phrases = tf.strings.ngrams(words, [1, 2], pad_values=("<s>", "</s>"))
    return _side_by_side([phrases, words.with_values(stems)])


def _ids(values: tf.RaggedTensor, name: str, limit: int) -> tf.RaggedTensor:
    # The exact vocabulary holds every distinct value in memory. This one is exact below its limit.
    vocabulary = tft.experimental.approximate_vocabulary(values.values, limit, vocab_filename=name)
    return values.with_values(tft.apply_vocabulary(values.values, vocabulary, num_oov_buckets=1))
