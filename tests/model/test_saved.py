import tensorflow as tf

from pipeline.dataset import json_file, manifest
from pipeline.model.card import Card
from pipeline.model.saved import Model
from tests.cloud.samples import write_dataset


def test_a_record_that_the_graph_refuses_gets_the_reason(tmp_path):
    def serve(examples):
        tf.debugging.assert_equal(tf.strings.length(examples), 1, "one letter each")
        return {"scores": tf.fill([tf.size(examples), 2], 0.5)}

    signature = tf.function(serve, input_signature=[tf.TensorSpec([None], tf.string, "examples")])
    tf.saved_model.save(tf.Module(), tmp_path, signature)
    data = manifest.load(write_dataset(str(tmp_path / "data")))
    card = Card("d", "v", data.recipe, data.splitting, data.features, data.label, ["x"])
    json_file.write(f"{tmp_path}/shardmill.json", card)
    _, refused = Model(str(tmp_path)).answer([b"a", b"bc"])
    assert str(refused).startswith("the model refuses it: assertion failed: [one letter each]")
