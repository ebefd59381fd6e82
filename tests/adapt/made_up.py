"""Small stand-ins for MNIST and USPS, in both layouts. A digit is a bright band at its own height."""

import bz2
import struct

import numpy as np

BRIEF = {"mnist_images": 30, "usps_images": 20, "batch_size": 10, "source_steps": 12, "adapt_steps": 3}


def banded(count, side, seed):
    random = np.random.default_rng(seed)
    labels = random.permutation(count) % 10
    band = np.arange(side) * 10 // side == labels[:, None]
    return (200 * band[:, :, None] + random.integers(0, 50, (count, side, side))).astype(np.uint8), labels


def write_archives(folder):
    for seed, (name, count, side) in enumerate([("mnist_5k", 45, 28), ("usps_train", 30, 16), ("usps_test", 20, 16)]):
        images, labels = banded(count, side, seed)
        np.savez(folder / f"{name}.npz", images=images, labels=labels)
    return folder


def write_mnist(root):
    raw = root / "MNIST" / "raw"
    raw.mkdir(parents=True, exist_ok=True)
    for prefix, count in (("train", 40), ("t10k", 20)):
        images, labels = banded(count, 28, count)
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, count, 28, 28) + images.tobytes())
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, count) + bytes(labels.tolist()))


def write_usps(root, name):
    """LIBSVM's text: classes count from 1, and pixels run from -1 to 1."""
    count = {"usps.bz2": 30, "usps.t.bz2": 15}[name]
    lines = [
        f"{label + 1} " + " ".join(f"{at}:{(pixel + 0.5) / 127.5 - 1:.5f}" for at, pixel in enumerate(image.flat, 1))
        for image, label in zip(*banded(count, 16, count), strict=True)
    ]
    (root / name).write_bytes(bz2.compress("\n".join(lines).encode()))
