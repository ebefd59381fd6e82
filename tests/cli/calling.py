"""Calls of the command line: in this process, or in another that has little memory and time."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from dmlbench.cli import main


def call(capsys, *arguments):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["dmlbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
    signal.signal(signal.SIGTERM, handler)
    return ended.value.code, *capsys.readouterr()


def call_capped(*arguments, mebibytes=512, cpu_seconds=10):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (mebibytes * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds,) * 2)

    # Each thread's buffers count against the cap, and so does what Arrow's own allocator reserves.
    lean = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = [sys.executable, "-m", "dmlbench", *map(str, arguments)]
    ended = subprocess.run(command, preexec_fn=cap, env=os.environ | lean, capture_output=True, text=True)
    return ended.returncode, ended.stdout, ended.stderr
