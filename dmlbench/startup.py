"""A quicker start and end for the processes that dmlbench owns: the command, and its workers."""

import atexit
import gc

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def collect_garbage_rarely() -> None:
    """Searching torch's many lasting objects for cycles slows both its import and the exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
