"""The readers, against the datasets' real split files."""

import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat

from dmlbench.data.load import load_task, read_manifest
from dmlbench.errors import InputError


def counts(manifest):
    by_split = manifest.table.groupby("split")["label"]
    return {split: (len(labels), labels.nunique()) for split, labels in by_split}


def assemble(folder, source, files=(), folders=()):
    for name in folders:
        (folder / name).mkdir(parents=True)
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, folder / name)
    return folder


DEVKIT = ["devkit/cars_meta.mat", "devkit/cars_train_annos.mat", "devkit/cars_test_annos.mat"]
KAGGLE = ["names.csv", "anno_train.csv", "anno_test.csv"]
CARS_EDITIONS = {
    "combined": ("cars196", ["cars_annos.mat"], ["car_ims"]),
    "devkit": ("cars196", [*DEVKIT, "cars_test_annos_withlabels.mat"], ["cars_train", "cars_test/cars_test"]),
    "kaggle": ("cars196_kaggle/headerless", KAGGLE, ["car_data/car_data"]),
    "kaggle with headers": ("cars196_kaggle/with_header_crlf", KAGGLE, ["car_data/car_data"]),
}


@pytest.fixture
def cars(real_data, tmp_path):
    def read(edition, from_parent=False):
        source, files, folders = CARS_EDITIONS[edition]
        folder = assemble(tmp_path / edition / "cars", real_data / "annotations" / source, files, folders)
        return read_manifest("cars196", folder.parent if from_parent else folder)

    return read


def test_cub_halves_the_classes_and_ignores_the_classification_split(real_data):
    manifest = read_manifest("cub200", real_data / "annotations")
    assert counts(manifest) == {"train": (5864, 100), "test": (5924, 100)}
    assert manifest.table["label"][manifest.table["split"] == "train"].max().startswith("100.")
    assert manifest.altered_list == ""


@pytest.mark.parametrize("edition", CARS_EDITIONS)
def test_cars_halves_the_classes_and_ignores_the_test_flag(cars, edition):
    manifest = cars(edition)
    assert counts(manifest) == {"train": (8054, 98), "test": (8131, 98)}
    assert manifest.altered_list == ""


def test_cars_editions_give_the_same_rows_under_their_own_paths(cars):
    combined, devkit, kaggle = (cars(edition, from_parent=True).table for edition in ("combined", "devkit", "kaggle"))
    for other in (devkit, kaggle):
        assert other.drop(columns="path").equals(combined.drop(columns="path"))
    assert devkit["path"].str.contains("cars_test/cars_test/").sum() == 8041
    assert kaggle["path"][kaggle["label"].str.contains("C/V")].str.contains("/Ram C-V Cargo").all()


def test_cars_labels_are_those_of_the_annotation_file(cars, real_data):
    raw = loadmat(real_data / "annotations/cars196/cars_annos.mat")
    expected = {row[0][0][-10:]: raw["class_names"][0][row[5].item() - 1][0] for row in raw["annotations"][0]}
    table = cars("combined").table
    assert dict(zip(table["path"].str[-10:], table["label"], strict=True)) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [(DEVKIT, "lacks cars_test_annos_withlabels.mat"), (["cars_annos.mat"], "numbered differently")],
)
def test_cars_refuses_annotations_that_do_not_fit_its_images(real_data, tmp_path, files, message):
    assemble(tmp_path, real_data / "annotations/cars196", files, ["cars_train", "cars_test"])
    with pytest.raises(InputError, match=message):
        read_manifest("cars196", tmp_path)


@pytest.mark.parametrize("images", ["Img/img", "img"])
def test_inshop_labels_by_item(real_data, tmp_path, images):
    assemble(tmp_path / "clothes", real_data / "annotations/inshop", ["Eval/list_eval_partition.txt"], [images])
    manifest = read_manifest("inshop", tmp_path)
    assert counts(manifest) == {"train": (25882, 3997), "query": (14218, 3985), "gallery": (12612, 3985)}
    table = manifest.table
    assert (table["path"].str.rpartition("/")[0].groupby(table["label"]).nunique() > 1).sum() == 99
    assert table["path"].str.startswith(f"{tmp_path}/clothes/{images}/").all()
    assert manifest.altered_list == ""


def test_online_products_follow_their_two_lists(real_data):
    manifest = read_manifest("sop", real_data / "annotations")
    assert counts(manifest) == {"train": (59551, 11318), "test": (60502, 11316)}
    first = real_data / "annotations/Stanford_Online_Products/bicycle_final/111085122871_0.JPG"
    assert (manifest.table["path"][0], manifest.altered_list) == (str(first), "")


def test_a_part_of_online_products_is_refused_until_its_lists_are_filtered(real_data, tmp_path):
    for name in ("Ebay_train.txt", "Ebay_test.txt"):
        lines = (real_data / "annotations/Stanford_Online_Products" / name).read_text().splitlines()[1:41]
        (tmp_path / name).write_text("\n".join(lines))
        (tmp_path / "bicycle_final").mkdir(exist_ok=True)
        for number, line in enumerate(lines[1:]):
            Image.new("RGB", (8 + number, 60)).save(tmp_path / line.split()[3])
    with pytest.raises(InputError, match="2 of 80 listed images are missing"):
        load_task("sop", tmp_path, "test")
    for listing in tmp_path.glob("*.txt"):
        listing.write_text(listing.read_text().partition("\n")[2])
    task = load_task("sop", tmp_path, "test")
    assert (task.k, task.altered) == ((1, 10, 100, 1000), "it lists 78 images where the original has 120,053")


def test_omniglot_is_whole_and_unaltered(real_data):
    manifest = read_manifest("omniglot", real_data / "omniglot")
    assert counts(manifest) == {"train": (19280, 964), "test": (13180, 659)}
    assert manifest.alterations() == ""


def test_omniglot_refuses_a_character_with_a_lost_image(real_data, tmp_path):
    for half in ("images_background/Latin", "images_evaluation/Tibetan"):
        shutil.copytree(real_data / "omniglot" / half, tmp_path / half)
    assert "where the original has 32,460" in read_manifest("omniglot", tmp_path).alterations()
    next(tmp_path.rglob("*.png")).unlink()
    with pytest.raises(InputError, match="1 images are missing"):
        read_manifest("omniglot", tmp_path)


def test_cropped_copies_are_marked_as_altered(real_data):
    assert read_manifest("cars196", real_data / "cars196").alterations() == (
        "the images do not have their original sizes"
    )
    assert read_manifest("cub200", real_data / "cub100").alterations() == (
        "it lists 5,902 images where the original has 11,788; the images do not have their original sizes"
    )


def test_original_cub_photographs_pass_as_such(real_data, tmp_path):
    (tmp_path / "images").symlink_to(real_data / "photos")
    files = sorted(file.relative_to(real_data / "photos") for file in (real_data / "photos").rglob("*.jpg"))
    (tmp_path / "images.txt").write_text("".join(f"{row} {file}\n" for row, file in enumerate(files)))
    (tmp_path / "image_class_labels.txt").write_text(
        "".join(f"{row} {str(file)[:3]}\n" for row, file in enumerate(files))
    )
    assert read_manifest("cub200", tmp_path).alterations() == "it lists 26 images where the original has 11,788"


def test_one_changed_label_is_an_alteration(real_data, tmp_path):
    assemble(tmp_path, real_data / "annotations/CUB_200_2011", ["images.txt", "image_class_labels.txt"])
    labels = tmp_path / "image_class_labels.txt"
    labels.write_text(labels.read_text().replace("1 1\n", "1 2\n", 1))
    assert read_manifest("cub200", tmp_path).altered_list == "its annotations differ from the original's"


def test_every_glyph_is_drawn_and_no_two_classes_look_the_same(tmp_path):
    task = load_task("glyphs", tmp_path, "test")
    images = [images[row] for images in task.parts for row in range(len(images))]
    assert all(isinstance(image, Image.Image) for image in images)
    pixels = np.stack(images).reshape(len(task.class_names), 16, -1)
    assert (pixels.max(axis=2) > 100).all()
    assert len(np.unique(pixels.reshape(len(pixels), -1), axis=0)) == len(pixels)
