import shutil
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
from torchvision import datasets

from dmlbench.adapt.reading import read_domains
from dmlbench.errors import InputError
from tests.adapt.made_up import banded, write_mnist, write_usps


@pytest.fixture(autouse=True)
def downloads(monkeypatch, tmp_path):
    """torchvision's downloads write made-up files, and reach no address."""
    monkeypatch.setenv("DMLBENCH_DATA", str(tmp_path / "own"))
    monkeypatch.setattr(datasets.MNIST, "download", lambda self: write_mnist(Path(self.root)))
    monkeypatch.setattr(datasets.usps, "download_url", lambda _, root, name, md5: write_usps(Path(root), name))


def test_torchvisions_files_are_fetched_once_and_read_as_written(monkeypatch):
    read_domains(None)
    monkeypatch.delattr(datasets.MNIST, "download")
    mnist, usps = read_domains(None).values()
    for part, count, side in ((mnist.train, 40, 28), (mnist.test, 20, 28), (usps.train, 30, 16), (usps.test, 15, 16)):
        images, labels = banded(count, side, count)
        assert np.array_equal(part.images, images)
        assert np.array_equal(part.labels, labels)


def test_a_broken_download_leaves_no_folder(monkeypatch, tmp_path):
    def offline(*_, **__):
        raise URLError("offline")

    monkeypatch.setattr(datasets.usps, "download_url", offline)
    with pytest.raises(InputError, match=r"Cannot download.*offline"):
        read_domains(None)
    assert not [path for path in (tmp_path / "own").iterdir() if path.is_dir()]


def test_a_mistyped_folder_is_not_downloaded_to(tmp_path):
    with pytest.raises(InputError, match="does not hold both"):
        read_domains(tmp_path / "typo")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["usps.t.bz2", "MNIST/raw/train-images-idx3-ubyte"])
@pytest.mark.parametrize("kept", [0, 100])
def test_a_cut_file_of_torchvisions_is_named(tmp_path, name, kept):
    read_domains(None)
    file = tmp_path / "own" / "digits" / name
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match=name.partition("/")[0]):
        read_domains(None)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"images": np.zeros((20, 16, 16))}, "uint8 images"),
        ({"images": np.zeros((20, 28, 28), np.uint8)}, "16 x 16"),
        ({"labels": np.arange(20)}, "0 to 9"),
        ({"labels": np.zeros(19, int)}, "each of 20 images"),
        ({"labels": np.array([None] * 20)}, "Cannot read"),
    ],
)
def test_a_wrong_archive_is_named(digits, tmp_path, change, cause):
    file = shutil.copytree(digits, tmp_path / "copy") / "usps_test.npz"
    np.savez(file, **dict(np.load(file)) | change)
    with pytest.raises(InputError, match=cause) as raised:
        read_domains(file.parent)
    assert str(file) in str(raised.value)


def test_real_digits_are_drawn_by_seed_and_apart_from_the_held_out(real_data):
    for domain, count, left in zip(
        read_domains(real_data / "digits").values(), (2000, 1800), (3000, 2007), strict=True
    ):
        drawn, held_out = domain.draw(count, 0)
        assert (len(drawn.labels), len(held_out.labels), len(set(drawn.labels))) == (count, left, 10)
        assert not set(map(np.ndarray.tobytes, drawn.images)) & set(map(np.ndarray.tobytes, held_out.images))
        assert drawn.fingerprint != domain.draw(count, 1)[0].fingerprint
