"""A user's trainer, a dataset and raw rows, made without TensorFlow."""

import bz2
import json
import random

import msgspec

from pipeline.dataset import json_file, manifest, storage

ECHO = """
import json, os, sys
tf_config = json.loads(os.environ.get("TF_CONFIG", "null"))
sys.stdout.write(json.dumps({"args": sys.argv[1:], "tf_config": tf_config}) + "\\n")
"""


def write_package(folder, source=ECHO):
    package = folder / "trainer"
    package.mkdir(parents=True, exist_ok=True)
    (package / "__init__.py").touch()
    (package / "task.py").write_text(source)
    return package


def write_dataset(root, compression="gzip", version="v1", **changes):
    """Its shards have the right size, and no records."""
    splits = {}
    for split, count in {"train": 2, "eval": 1}.items():
        shards = [manifest.Shard(f"versions/{version}/{split}-{n}", 1, 4) for n in range(count)]
        splits[split] = manifest.Split(count, shards)
        for shard in shards:
            storage.write(f"{root}/{shard.path}", b"data")
    described = manifest.Manifest(
        version=version,
        dataset_id="sample",
        created="2026-01-01T00:00:00Z",
        compression=compression,
        recipe=manifest.Recipe("json"),
        splitting=manifest.Splitting({"train": 0.7, "eval": 0.3}),
        features={"x": manifest.Feature("float"), "y": manifest.Feature("category")},
        label=manifest.Label("y", "single_label", ["a", "b"], [2, 1]),
        splits=splits,
        counts=manifest.Counts(3, 3),
        transform=f"versions/{version}/transform",
    )
    storage.write(f"{root}/{described.transform}/transform_fn/saved_model.pb", b"")
    described = msgspec.structs.replace(described, **changes)
    json_file.write(f"{root}/versions/{version}/manifest.json", described)
    json_file.write(f"{root}/manifest.json", described)
    return root


def write_rows(path, count):
    """The species follows from the size, so a model that has learnt anything gets it right."""
    draw = random.Random(0)
    rows = []
    for number in range(count):
        species = draw.choice(["mouse", "moose"])
        size = draw.gauss(10 if species == "moose" else 0, 1)
        rows.append({"id": number, "size": size, "coat": draw.choice("ab"), "species": species})
    path.parent.mkdir(parents=True)
    path.write_bytes(bz2.compress("".join(json.dumps(row) + "\n" for row in rows).encode()))
    return rows


def write_model(folder):
    """It has a model's files, and cannot be loaded."""
    storage.write(f"{folder}/saved_model.pb", folder.encode())
    storage.write(f"{folder}/variables/variables.index", b"")
    storage.write(f"{folder}/shardmill.json", b"{}")
    return folder


def write_finished_job(folder):
    for name in "metrics.json", "review.json":
        storage.write(f"{folder}/{name}", b"{}")
    write_model(f"{folder}/model")
