"""Input past a stated limit is refused in less memory and time than reading it would take."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.lib import format as npy

from dmlbench.errors import InputError
from dmlbench.metrics import evaluate
from dmlbench.vectors import MOST_ROWS
from tests.cli.calling import call_capped
from tests.made_up import plan


def test_an_image_of_too_many_pixels(tmp_path):
    for label in "abcd":
        (tmp_path / label).mkdir()
        with (tmp_path / label / "huge.pgm").open("wb") as file:
            file.write(b"P5 30000 30000 255\n")
            file.truncate(10**9)
    status, out, _ = call_capped("data", f"huge={tmp_path}")
    assert (status, out.count("huge.pgm has more than 178,956,970 pixels")) == (2, 4)


def test_an_array_of_too_many_numbers(tmp_path):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("embeddings.npy", "w") as member:
        npy.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 2048)})
    status, _, error = call_capped("evaluate", tmp_path / "huge.npz")
    assert (status, "the limit is 1,073,741,824 numbers" in error) == (2, True)


@pytest.mark.parametrize(
    "command", [("evaluate", "{}/rows.csv"), ("evaluate", "{}/rows.parquet"), ("data", "a={}/list.csv")]
)
def test_a_table_of_too_many_rows(tmp_path, command):
    file = tmp_path / command[1].rpartition("/")[2]
    if file.suffix == ".parquet":
        pd.DataFrame({"label": np.zeros(MOST_ROWS + 1, np.int8), "x": 0.5}).to_parquet(file)
    else:
        file.write_text(f"label,{'x' if file.stem == 'rows' else 'path'}\n" + "a,.5\n" * (MOST_ROWS + 1))
    status, _, error = call_capped(command[0], command[1].format(tmp_path))
    assert (status, "more than 2,000,000 rows" in error) == (2, True)


def test_arrays_are_refused_before_they_are_copied():
    with pytest.raises(InputError, match="the limit is"):
        evaluate(np.broadcast_to(np.float32(1), (10**6, 10**6)), None)


def test_a_run_that_could_not_be_scored_is_refused_before_it_trains(tmp_path, monkeypatch):
    monkeypatch.setattr("dmlbench.vectors.MOST_NUMBERS", 10**6)
    with pytest.raises(InputError, match="glyphs, at dim = 512"):
        plan(tmp_path, dim=512)


@pytest.mark.parametrize("settings", [["batch_size=100000000"], ["batch_size=4096", "image_size=512"]])
def test_a_batch_past_the_limit_is_refused_under_a_cap(tmp_path, settings):
    code, _, error = call_capped(
        "run", "--out", tmp_path, *(f"--set={each}" for each in settings), mebibytes=1024, cpu_seconds=20
    )
    assert (code, "batch_size" in error, "Traceback" in error) == (2, True, False)
