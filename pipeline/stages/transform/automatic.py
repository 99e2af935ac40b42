"""The `preprocessing_fn` of `--transform auto`.

Every analyzer and every operation adds to the time and memory that building the graph takes. So
all features of a kind are stacked and treated at once, however many there are.
"""

import math

import tensorflow as tf
import tensorflow_transform as tft

from pipeline.dataset.manifest import Feature
from pipeline.dataset.transformed import NUMBERS

MAX_CATEGORIES = 50_000
MAX_TOKENS = 100_000
MAX_WORDS = 1_000
"""Of one text. Later words are ignored."""
STEM_LETTERS = 4
MIN_MISSING = 10
"""A flag that fewer train records raise would only let a model learn those records by heart."""
MAX_DEVIATIONS = 10.0
"""One wild value must not swamp a record's other features."""

_NO_WORDS = "<empty>"
"""No word is spelled so, as its brackets would stand alone."""
_STANDS_ALONE = r"[^\pL\pM\pN\s]|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"
"""Punctuation, symbols, and the letters of scripts that put no spaces between words."""


class _Stack:
    """Several features as one ragged tensor, whose rows are all of the first's, then the next's."""

    def __init__(self, features: list[tf.RaggedTensor], dtype: tf.DType) -> None:
        splits = tf.stack([feature.row_splits for feature in features])
        self.lengths = splits[:, 1:] - splits[:, :-1]
        """By feature and record."""
        self.num_records = tf.shape(self.lengths, tf.int64)[1]
        self.rows = tf.RaggedTensor.from_row_lengths(
            tf.concat([_as(feature.values, dtype) for feature in features], axis=0),
            tf.reshape(self.lengths, [-1]),
            validate=False,
        )
        self._tags = [f"{index}=" for index in range(len(features))]

    def tagged(self, strings: tf.RaggedTensor) -> tf.RaggedTensor:
        """Keeps one feature's strings apart from another's in the vocabulary that they share."""
        tags = tf.gather(self._tags, _row_ids(strings) // self.num_records)
        return strings.with_values(tf.strings.join([tags, strings.values]))

    def ids(self, parts: list[tf.RaggedTensor], name: str, limit: int) -> tf.RaggedTensor:
        """All the strings of each record, as their places in a vocabulary."""
        records = tf.concat([_row_ids(part) for part in parts], axis=0) % self.num_records
        order = tf.argsort(records, stable=True)
        strings = tf.concat([part.values for part in parts], axis=0)
        # Most strings repeat, and each costs several regular expressions.
        distinct, places, counts = tf.unique_with_counts(strings)
        distinct = tf.strings.regex_replace(distinct, r"[\r\n]", " ")  # A vocabulary is lines.
        # The exact analyzer holds every distinct value in memory. This one is exact to its limit.
        vocabulary = tft.experimental.approximate_vocabulary(
            distinct, limit, vocab_filename=name, weights=tf.cast(counts, tf.float32)
        )
        # The lookup comes last, as any later operation would lose the mark that these are ids.
        in_order = tf.gather(distinct, tf.gather(places, order))
        ids = tft.apply_vocabulary(in_order, vocabulary, num_oov_buckets=1)
        return tf.RaggedTensor.from_value_rowids(
            ids, tf.gather(records, order), self.num_records, validate=False
        )


def preprocess(
    features: dict[str, Feature], inputs: dict[str, tf.RaggedTensor]
) -> dict[str, tf.Tensor | tf.RaggedTensor]:
    def of(role: str) -> list[tf.RaggedTensor]:
        return [inputs[name] for name in sorted(inputs) if _role(features[name]) == role]

    # In a vector of another length, no value's place is known. So it counts as missing.
    vectors = {
        name: _only_rows(inputs[name], inputs[name].row_lengths() == features[name].length)
        for name in sorted(inputs)
        if _role(features[name]) == "vector"
    }
    outputs = {}
    # In float64, as timestamps differ in digits that float32 lacks.
    columns = [_with_logarithms(_Stack(of("number"), tf.float64))] if of("number") else []
    columns += [
        tf.cast(vector, tf.float64).to_tensor(math.nan, shape=[None, features[name].length])
        for name, vector in vectors.items()
    ]
    if columns:
        # NaN marks a missing value: the statistics skip it, and it then stands at the mean.
        scaled = tft.scale_to_z_score(tf.concat(columns, axis=1), elementwise=True)
        scaled = tf.where(tf.math.is_nan(scaled), tf.zeros_like(scaled), scaled)
        scaled = tf.clip_by_value(scaled, -MAX_DEVIATIONS, MAX_DEVIATIONS)
        outputs[NUMBERS] = tf.cast(scaled, tf.float32)
        lengths = _Stack([*of("number"), *vectors.values()], tf.float64).lengths
        missing = tf.cast(tf.transpose(lengths) == 0, tf.float32)
        is_common = tft.sum(missing, reduce_instance_dims=False) >= MIN_MISSING
        outputs["missing"] = missing * tf.cast(is_common, tf.float32)
    if of("category"):
        stack = _Stack(of("category"), tf.string)
        outputs["categories"] = stack.ids([stack.tagged(stack.rows)], "categories", MAX_CATEGORIES)
    if of("text"):
        outputs["text"] = _text(_Stack(of("text"), tf.string))
    return outputs


def _role(feature: Feature) -> str:
    if feature.type in ("text", "category"):
        return feature.type
    if feature.type == "int" and feature.is_list and feature.length is None:
        return "category"  # A list of codes.
    return "vector" if (feature.length or 1) > 1 else "number"


def _row_ids(rows: tf.RaggedTensor) -> tf.Tensor:
    """Each value's row. `value_rowids` gives the same from three times as many operations."""
    ends = rows.row_splits[1:]
    num_ended = tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, rows.row_splits[-1] + 1)
    return tf.cumsum(num_ended[:-1])


def _only_rows(rows: tf.RaggedTensor, kept: tf.Tensor) -> tf.RaggedTensor:
    """Empties the others."""
    values = tf.boolean_mask(rows.values, tf.gather(kept, _row_ids(rows)))
    lengths = rows.row_lengths() * tf.cast(kept, tf.int64)
    return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)


def _as(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if dtype == tf.string:
        return values if values.dtype == dtype else tf.strings.as_string(values)
    return tf.cast(values, dtype)


def _with_logarithms(stack: _Stack) -> tf.Tensor:
    """Each number, or the mean of a list, and its logarithm, which tames a long tail."""
    rows = stack.rows
    totals = tf.math.unsorted_segment_sum(rows.values, _row_ids(rows), rows.nrows())
    counts = tf.cast(stack.lengths, tf.float64)
    means = tf.transpose(tf.reshape(totals, tf.shape(counts)) / counts)
    return tf.concat([means, tf.sign(means) * tf.math.log1p(tf.abs(means))], axis=1)


def _text(stack: _Stack) -> tf.RaggedTensor:
    """Words, pairs of them, and each word's start, which its other forms are likely to share."""
    rows = stack.rows
    text = tf.strings.unsorted_segment_join(rows.values, _row_ids(rows), rows.nrows(), " ")
    text = tf.strings.lower(text, encoding="utf-8")
    text = tf.strings.regex_replace(text, _STANDS_ALONE, r" \0 ")
    words = tf.strings.split(text)[:, :MAX_WORDS]
    stems = tf.strings.substr(words.values, 0, STEM_LETTERS, unit="UTF8_CHAR") + "~"
    phrases = tf.strings.ngrams(stack.tagged(words), [1, 2], pad_values=("<s>", "</s>"))
    # That pads an empty text only if another in its batch has words, and neighbours must not count.
    is_empty = words.row_lengths() == 0
    marks = tf.RaggedTensor.from_tensor(tf.fill([words.nrows(), 1], _NO_WORDS))
    parts = [
        _only_rows(phrases, ~is_empty),
        stack.tagged(words.with_values(stems)),
        stack.tagged(_only_rows(marks, is_empty)),
    ]
    return stack.ids(parts, "text", MAX_TOKENS)
