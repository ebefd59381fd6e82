"""Files that could be read in two ways, or that hold more than is used."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dmlbench import InputError, load_results
from dmlbench.data.load import read_manifest
from dmlbench.data.saved.read import read_saved
from dmlbench.store.folder import OutputFolder
from dmlbench.store.results import to_table, write_results
from tests.made_up import record, saved, scores_table

ROWS = np.random.default_rng(0).normal(size=(8, 2))
LABELS = list("aabbccdd")


@pytest.mark.parametrize(("name", "path"), [("t.csv", "path"), ("t.csv", "filename"), ("t.parquet", "path")])
def test_ratings_beside_missing_images_are_not_features(tmp_path, name, path):
    table = pd.DataFrame(ROWS, columns=["rating1", "rating2"]).assign(
        label=LABELS, **{path: [f"{n}.png" for n in range(8)]}
    )
    for columns in ({}, {path: "path_id"}):
        getattr(table.rename(columns=columns), f"to_{name[2:]}")(tmp_path / name, index=False)
        if columns:
            assert read_manifest("own", tmp_path / name).features.shape == (8, 2)
        else:
            with pytest.raises(InputError, match="_id"):
                read_manifest("own", tmp_path / name)


def test_a_split_beside_the_labels_is_the_split(tmp_path):
    np.save(tmp_path / "f.npy", ROWS)
    pd.DataFrame({"label": LABELS, "split": ["test"] * 4 + ["train"] * 4}).to_csv(tmp_path / "f.labels.csv")
    table = read_manifest("own", tmp_path / "f.npy").table
    assert set(table["label"][table["split"] == "train"]) == {"c", "d"}


def test_array_names_match_in_any_case_and_half_a_gallery_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", Embeddings=ROWS, labels=LABELS, Split=["test"] * 8)
    assert read_saved(tmp_path / "a.npz").split == ["test"] * 8
    np.savez(tmp_path / "b.npz", embeddings=ROWS, labels=LABELS, gallery_embeddings=ROWS, gallery_labels=LABELS)
    with pytest.raises(InputError, match="no array named gallery"):
        read_saved(tmp_path / "b.npz")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"embedding": list(ROWS), "label": ["", *LABELS[1:]]}, "empty label"),
        ({"embedding": [b"x"] * 8, "box": list(ROWS), "label": LABELS}, "flat lists"),
        ({"e0": ROWS[:, 0], "e1": ROWS[:, 1], "e99": ROWS[:, 0], "label": LABELS}, "from 'e1' to 'e99'"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, columns, message):
    pd.DataFrame(columns).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=message):
        read_saved(tmp_path / "t.parquet")


def test_two_spellings_of_a_folder_are_one_class(tmp_path):
    for folder in ("train/caf\xe9", "train/b", "test/cafe\u0301", "test/c"):
        (tmp_path / folder).mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(tmp_path / folder / "1.png")
    with pytest.raises(InputError, match="in both the training and the test"):
        read_manifest("own", tmp_path)


def test_a_thousands_separator_in_a_count_is_refused(tmp_path):
    with pytest.raises(InputError, match="steps = '1,000' is not a whole number"):
        load_results(saved(tmp_path, scores_table({"a": [0.5]}, steps="1,000")))


def test_a_column_that_the_user_added_survives_the_next_command(tmp_path):
    saved(tmp_path, to_table([record()], [False]).assign(notes="mine"))
    write_results(tmp_path, to_table([record(), record(seed=1)], [False, False]))
    assert load_results(tmp_path)["notes"].tolist() == ["mine", ""]


def test_someone_elses_order_file_is_not_ours(tmp_path):
    (tmp_path / "records").mkdir()
    (tmp_path / "records" / "order.json").write_text("[]")
    with pytest.raises(InputError, match="would be overwritten"):
        OutputFolder(tmp_path).check_usable()
