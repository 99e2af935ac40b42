"""Small image inputs."""

import numpy as np
from PIL import Image


def draw(path, seed):
    """Each seed gives its own 12 x 8 picture."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 12, 3), np.uint8)).save(path)
