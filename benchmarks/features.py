"""Every feature's wall time, through the command line and through Python: `python -m benchmarks.features [NAME]...`

Each figure is the median of three. Python's is of a process that has made the call before, so it has no imports.
"""

import os
import shlex
import statistics
import subprocess
import sys
import time
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np

import dmlbench
from benchmarks.inputs import image_list, saved_embeddings, stored_runs

ROUNDS = 3
_COMMAND = [sys.executable, "-m", "dmlbench"]
_numbers = count()


def new_folder():
    return f"out{next(_numbers)}"


def command(line):
    """`line` may hold {new}, for a folder that no round has used."""
    return lambda: subprocess.run(
        [*_COMMAND, *shlex.split(line.format(new=new_folder()))], capture_output=True, check=True
    )


def seconds(work):
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return f"{statistics.median(times):.2f}"


def show(title, by_command=None, by_python=None):
    if by_python:
        by_python()
    print(f"| {title} | {seconds(by_command) if by_command else ''} | {seconds(by_python) if by_python else ''} |")


def imports():
    for module in ("pandas", "torch"):
        show(f"importing {module}", lambda name=module: subprocess.run([sys.executable, "-c", f"import {name}"]))
    for line in ("--help", "list"):
        show(line, command(line))


def evaluate():
    for rows, dim in ((1_500, 64), (40_000, 256)):
        arrays, table = (saved_embeddings(Path(f"rows.{kind}"), rows, dim, per_class=13) for kind in ("npz", "csv"))
        size = f"{rows:,} × {dim}"
        show(f"evaluate, {size}", command(f"evaluate {arrays}"), lambda file=arrays: dmlbench.evaluate(**np.load(file)))
        show(f"evaluate, {size} as CSV", command(f"evaluate {table}"))


def data():
    for rows in (2_000, 100_000):
        show(f"data, {rows:,} images", command(f"data own={image_list(Path(new_folder()), rows)}"))


def run():
    options = {"losses": ["supcon"], "seeds": [7], "settings": {"steps": 20}, "progress": False}
    line = "run --loss supcon --seeds 7 --set steps=20 --out {new}"
    show("run, two runs of 20 steps", command(line), lambda: dmlbench.run(**options, out=new_folder()))


def stored():
    for runs in (30, 1000):
        _stored(Path(new_folder()), runs)


def _stored(folder, runs):
    options, reference = stored_runs(folder, runs), new_folder()
    chosen = shlex.join(part for loss in options["losses"] for part in ("--loss", loss))
    line = f"run {chosen} --seeds {','.join(map(str, options['seeds']))} --set steps=1 --out {folder}"
    show(f"run, reusing {runs:,}", command(line), lambda: dmlbench.run(**options))
    command(f"check {folder} --against {reference} --accept")()
    for name, rest, work in (
        ("compare", "--baseline none", lambda: dmlbench.compare(folder, "none")),
        ("check", f"--against {reference}", lambda: dmlbench.check(folder, reference)),
        ("report", "", lambda: dmlbench.report(folder)),
    ):
        show(f"{name}, {runs:,} runs", command(f"{name} {folder} {rest}"), work)


def verify():
    for spec in ("supcon", "pytorch_metric_learning.losses:CircleLoss"):
        show(f"verify {spec.rpartition(':')[2]}", command(f"verify {spec}"), lambda spec=spec: dmlbench.verify(spec))


def timing():
    options = {"batch": [96], "dim": [200], "progress": False}
    line = "time --loss supcon --batch 96 --dim 200 --out {new}"
    show("time, one shape", command(line), lambda: dmlbench.time_losses(["supcon"], **options, out=new_folder()))


def tune():
    options = {"losses": ["supcon"], "settings": {"steps": 20}, "trials": 8, "folds": 2, "progress": False}
    line = "tune --loss supcon --set steps=20 --trials 8 --folds 2 --out {new}"
    show("tune, 16 runs of 20 steps", command(line), lambda: dmlbench.tune(**options, out=new_folder()))


def serve():
    dmlbench.run(losses=["structured"], seeds=[0], settings={"steps": 1}, out=(folder := new_folder()), progress=False)

    def first_answer():
        with subprocess.Popen([*_COMMAND, "serve", folder, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
            address = next(word for line in server.stdout for word in line.split() if word.startswith("http://"))
            httpx.post(f"{address.rstrip('/')}/api/search", data={"id": 0}, timeout=60).raise_for_status()
            server.kill()

    show("serve, to its first answer", first_answer)
    show("load_model", by_python=lambda: dmlbench.load_model(folder, "structured"))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["DMLBENCH_CACHE"] = str(Path(scratch, "cache"))
        print("| Work | Command | Python |\n|---|---|---|")
        for feature in (imports, evaluate, data, run, stored, verify, timing, tune, serve):
            if feature.__name__ in sys.argv or len(sys.argv) == 1:
                feature()
