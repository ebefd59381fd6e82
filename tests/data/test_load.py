import os
import shutil

import pandas as pd
import pytest

from dmlbench.data.load import check_table, load_task
from dmlbench.errors import InputError


@pytest.fixture
def own_birds(birds, tmp_path):
    return shutil.copytree(birds, tmp_path / "birds")


def classes(task, rows):
    return sorted({int(task.class_names[label][:3]) for label in task.labels[rows]})


def test_validation_holds_out_the_last_quarter_and_needs_no_test_image(own_birds):
    for folder in (own_birds / "images").glob("10?.*"):
        shutil.rmtree(folder)
    task = load_task("cub200", own_birds, "validation")
    assert classes(task, task.train) == list(range(1, 10))
    assert classes(task, task.queries) == [10, 11, 12]
    assert task.train_classes == 9


def test_test_split_trains_on_every_training_class(birds):
    task = load_task("cub200", birds, "test")
    assert classes(task, task.train) == list(range(1, 13))
    assert classes(task, task.queries) == list(range(101, 107))


def test_classes_in_both_splits_are_refused():
    table = pd.DataFrame({"path": list("abc"), "label": ["x", "y", "x"], "split": ["train", "train", "query"]})
    with pytest.raises(InputError, match="'x', are in both"):
        check_table("inshop", table)


def test_missing_images_are_refused_with_their_count_and_a_filtered_list_runs(own_birds):
    for name in ("0.jpg", "1.jpg"):
        (own_birds / "images/001.Bird" / name).unlink()
    with pytest.raises(InputError, match="2 of 108 listed images are missing"):
        load_task("cub200", own_birds, "test")
    listing = own_birds / "images.txt"
    listing.write_text("".join(listing.read_text().splitlines(keepends=True)[2:]))
    assert "lists 106 images" in load_task("cub200", own_birds, "test").altered


def test_fingerprint_follows_the_bytes_and_not_the_place(birds, own_birds):
    original = load_task("cub200", birds, "test").fingerprint
    assert load_task("cub200", own_birds, "test").fingerprint == original
    file = own_birds / "images/101.Bird/0.jpg"
    stat, content = file.stat(), bytearray(file.read_bytes())
    content[-5] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert load_task("cub200", own_birds, "test").fingerprint != original


def test_a_list_saved_on_windows_is_the_same_dataset(birds, own_birds):
    for file in own_birds.glob("*.txt"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b" ", b"\t").replace(b"\n", b"\r\n\r\n"))
    assert load_task("cub200", own_birds, "test").fingerprint == load_task("cub200", birds, "test").fingerprint


@pytest.mark.parametrize(
    ("extra_line", "message"),
    [("999 001.Bird/9.jpg", "no class for 1 images"), ("1 001.Bird/0.jpg", "more than once"), ("7", "incomplete")],
)
def test_a_damaged_list_is_refused(own_birds, extra_line, message):
    with (own_birds / "images.txt").open("a") as file:
        file.write(extra_line)
    with pytest.raises(InputError, match=message):
        load_task("cub200", own_birds, "test")


def test_two_copies_in_one_folder_are_ambiguous(own_birds):
    shutil.copytree(own_birds, own_birds.with_name("other"))
    with pytest.raises(InputError, match="Both"):
        load_task("cub200", own_birds.parent, "test")


def test_a_renumbered_list_is_refused_before_test_species_can_train(own_birds):
    listing = own_birds / "images.txt"
    files = [line.split()[1] for line in listing.read_text().splitlines()[1:]]
    listing.write_text("".join(f"{row} {file}\n" for row, file in enumerate(files, start=1)))
    with pytest.raises(InputError, match="17 images have another class than their folder, 1 of them across"):
        load_task("cub200", own_birds, "test")
