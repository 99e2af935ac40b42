"""A plain threaded Flask server that calls a model of rows once for each request."""

import logging
import sys

import flask
import tensorflow as tf

from pipeline.model import card


def main(folder: str, port: str) -> None:
    described, saved = card.load(folder), tf.saved_model.load(folder)
    app = flask.Flask(__name__)

    def serialized(instance: dict) -> bytes:
        example = tf.train.Example()
        for name in described.inputs:
            if (value := instance.get(name)) is not None:
                feature, kind = example.features.feature[name], described.features[name].type
                if kind == "int":
                    feature.int64_list.value.append(value)
                elif kind == "float":
                    feature.float_list.value.append(value)
                else:
                    feature.bytes_list.value.append(value.encode())
        return example.SerializeToString()

    @app.get("/health")
    def health():
        return {}

    @app.post("/predict")
    def predict():
        examples = tf.constant([serialized(each) for each in flask.request.json["instances"]])
        outputs = saved.signatures["serving_default"](examples)
        pairs = zip(outputs["label"].numpy(), outputs["scores"].numpy().tolist(), strict=True)
        classes = described.label.classes
        return {
            "predictions": [
                {"label": label.decode(), "scores": dict(zip(classes, scores, strict=True))}
                for label, scores in pairs
            ]
        }

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app.run("127.0.0.1", int(port), threaded=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
