"""Time and memory at the usual size and at ten times that: `python -m benchmarks.growth`. Needs Linux."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import csv

# The kernel's own high-water mark, as getrusage would count this process's memory in the child's.
_MEASURED = """
import pathlib, time
{imports}
started = time.process_time()
{work}
peak = pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
print(f"{{time.process_time() - started:.2f}} s of CPU, {{int(peak) / 1024:.0f}} MiB")
"""


def measure(title, folder, imports, work):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "DMLBENCH_CACHE": str(folder / "cache")}
    code = _MEASURED.format(imports=imports, work=work)
    print(f"{title}: {subprocess.check_output([sys.executable, '-c', code], env=environment, text=True)}", end="")


def manifest(folder, rows):
    """Ten images a class. They are links to a few tiny files, so the time is dmlbench's and not the disk's."""
    paths = [f"{row // 1000}/{row}.png" for row in range(rows)]
    for row, path in enumerate(paths):
        if row % 1000 == 0:
            (folder / path).parent.mkdir()
            Image.new("RGB", (8, 8)).save(first := folder / path)
        else:
            os.link(first, folder / path)
    csv.write_csv(pa.table({"path": paths, "label": np.arange(rows) // 10}), folder / "list.csv")
    imports = "import dmlbench.data.own; from dmlbench.data.load import load_task"
    for title in ("first load", "later load"):
        work = f"load_task('own', pathlib.Path({str(folder / 'list.csv')!r}), 'test')"
        measure(f"manifest of {rows:,} rows, {title}", folder, imports, work)


def queries(folder, rows):
    """32 dimensions, and a hundred rows a class."""
    random, labels = np.random.default_rng(0), np.arange(rows) // 100
    embeddings = random.standard_normal((rows // 100, 32))[labels] + random.standard_normal((rows, 32))
    np.savez(folder / "rows.npz", embeddings=embeddings.astype(np.float32), labels=labels)
    imports = "from dmlbench.data.saved.read import read_saved; from dmlbench.metrics import evaluate"
    for nmi in (False, True):
        work = f"s = read_saved(pathlib.Path({str(folder / 'rows.npz')!r})); evaluate(s.rows, s.labels, nmi={nmi})"
        measure(f"{rows:,} queries, nmi={nmi}", folder, imports, work)


def table(folder, rows):
    """512 dimensions of float32, in their shortest digits."""
    columns = np.random.default_rng(0).standard_normal((512, rows), np.float32)
    named = {f"e{place}": column for place, column in enumerate(columns)}
    csv.write_csv(pa.table({"label": np.arange(rows) // 10} | named), file := folder / "rows.csv")
    imports = "import pandas, dmlbench.data.saved.text; from dmlbench.data.saved.read import read_saved"
    title = f"CSV of {rows:,} rows, {file.stat().st_size / 1e6:.0f} MB"
    measure(title, folder, imports, f"read_saved(pathlib.Path({str(file)!r}))")
    measure(f"{title}, by pandas.read_csv", folder, imports, f"pandas.read_csv({str(file)!r})")


def stored(folder, runs):
    """Ten losses. One real run of each is copied under the records that the other seeds would have."""
    from dmlbench import run
    from dmlbench.store.record import read_record, write_record

    losses = [f"triplet(margin=0.{number})" for number in range(1, 10)]
    options = {"losses": losses, "settings": {"steps": 1}, "out": str(folder), "progress": False}
    os.environ["DMLBENCH_CACHE"] = str(folder / "cache")
    for name in run(seeds=[0], **options)["run"]:
        for seed in range(1, runs // 10):
            record = replace(read_record(folder / "records" / name), seed=seed)
            shutil.copytree(folder / "records" / name, folder / "records" / record.name, copy_function=os.link)
            write_record(folder / "records" / record.name, record)
    for name, work in {
        "run": f"run(seeds=range({runs // 10}), **{options})",
        "load_results": f"load_results({str(folder)!r})",
        "compare": f"compare({str(folder)!r}, 'none')",
    }.items():
        measure(f"{runs:,} stored runs, {name}", folder, f"from dmlbench import {name}", work)


if __name__ == "__main__":
    for case, usual in ((manifest, 60_000), (queries, 14_000), (table, 6_000), (stored, 100)):
        if case.__name__ in sys.argv or len(sys.argv) == 1:
            for rows in (usual, 10 * usual):
                with TemporaryDirectory() as scratch:
                    case(Path(scratch), rows)
