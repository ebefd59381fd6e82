"""Time and memory at the usual size and at ten times that: `python -m benchmarks.growth`. Needs Linux."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.inputs import image_list, saved_embeddings, stored_runs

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
    imports = "import dmlbench.data.own; from dmlbench.data.load import load_task"
    work = f"load_task('own', pathlib.Path({str(image_list(folder, rows))!r}), 'test')"
    for title in ("first load", "later load"):
        measure(f"manifest of {rows:,} rows, {title}", folder, imports, work)


def queries(folder, rows):
    file = saved_embeddings(folder / "rows.npz", rows, dim=32, per_class=100)
    imports = "from dmlbench.data.saved.read import read_saved; from dmlbench.metrics import evaluate"
    for nmi in (False, True):
        work = f"s = read_saved(pathlib.Path({str(file)!r})); evaluate(s.rows, s.labels, nmi={nmi})"
        measure(f"{rows:,} queries, nmi={nmi}", folder, imports, work)


def table(folder, rows):
    file = saved_embeddings(folder / "rows.csv", rows, dim=512, per_class=10)
    imports = "import pandas, dmlbench.data.saved.text; from dmlbench.data.saved.read import read_saved"
    title = f"CSV of {rows:,} rows, {file.stat().st_size / 1e6:.0f} MB"
    measure(title, folder, imports, f"read_saved(pathlib.Path({str(file)!r}))")
    measure(f"{title}, by pandas.read_csv", folder, imports, f"pandas.read_csv({str(file)!r})")


def stored(folder, runs):
    os.environ["DMLBENCH_CACHE"] = str(folder / "cache")
    for name, work in {
        "run": f"run(**{stored_runs(folder, runs)})",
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
