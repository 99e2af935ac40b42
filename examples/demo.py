"""Makes sample images and a bz2 JSON dump, converts both, and trains a model on each."""

import bz2
import json
import random
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image, ImageDraw

SHAPES = ("circle", "square", "triangle")
TOPICS = {
    "cooking": "bake simmer onion butter oven recipe dough pepper",
    "cycling": "pedal saddle chain climb helmet sprint tyre gears",
    "gardening": "prune seedling compost tulip shade trowel weeds soil",
}
FILLER = "how do I the a with for best my when why new old after before quickly"


def draw_shapes(folder: Path, rng: random.Random) -> None:
    for shape in SHAPES:
        (folder / shape).mkdir(parents=True)
        for number in range(300):
            image = Image.new("RGB", (64, 64), tuple(rng.randint(170, 255) for _ in range(3)))
            radius = rng.randint(16, 24)
            circle = rng.randint(26, 38), rng.randint(26, 38), radius
            ink, pen = tuple(rng.randint(0, 130) for _ in range(3)), ImageDraw.Draw(image)
            if shape == "circle":
                pen.circle(circle[:2], radius, fill=ink)
            else:
                pen.regular_polygon(circle, 4 if shape == "square" else 3, fill=ink)
            image.save(folder / shape / f"{number}.jpg", quality=95)


def write_questions(path: Path, rng: random.Random) -> None:
    with bz2.open(path, "wt") as file:
        for number in range(5000):
            topic = rng.choice(list(TOPICS))
            words = rng.sample(TOPICS[topic].split(), 2) + rng.sample(FILLER.split(), 5)
            question = {
                "id": f"Q{number}",
                "title": " ".join(rng.sample(words, len(words))),
                "stats": {"views": int(rng.expovariate(1 / 200))},
                "topic": topic,
            }
            print(json.dumps(question), file=file)


def shardmill(*args: object) -> None:
    words = [str(arg) for arg in args]
    print(f"\n$ shardmill {shlex.join(words)}", flush=True)
    if status := subprocess.run([sys.executable, "-P", "-m", "pipeline.cli", *words]).returncode:
        sys.exit(status)


def main(out: Path) -> None:
    images, dump = out / "raw" / "shapes", out / "raw" / "questions.json.bz2"
    if not dump.exists():
        shutil.rmtree(images, ignore_errors=True)
        draw_shapes(images, random.Random(0))
        write_questions(dump, random.Random(0))

    shardmill("preprocess", "--input", images, "--output", out / "shapes")
    shardmill("preprocess", "--input", dump, "--output", out / "questions", "--label", "topic")
    for name, flags in (("shapes", ["--backbone", "none", "--epochs", 12]), ("questions", [])):
        shardmill("train", "--data", out / name, "--job-dir", out / "jobs" / name, *flags)

    print()
    for name in ("shapes", "questions"):
        job = out / "jobs" / name
        accuracy = json.loads((job / "metrics.json").read_text())["test"]["accuracy"]
        print(f"{name}: shards in {out / name}, model in {job / 'model'}, {accuracy:.0%} on test")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
