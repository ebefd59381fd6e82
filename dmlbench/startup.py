"""A quicker start and end for the processes that dmlbench owns: the command, and its workers."""

import atexit
import gc

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def worker_environment(threads: int) -> dict[str, str]:
    # loky would take a growth of 300 MB for a leak, and start the worker again.
    return dict.fromkeys(_THREAD_VARIABLES, str(threads)) | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}


def collect_garbage_rarely() -> None:
    """Searching torch's many lasting objects for cycles slows both its import and the exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
