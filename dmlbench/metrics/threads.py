"""Spreads tiles over the threads that the process is allowed."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

# More would mostly wait for the GIL. Further cores go to each one's matrix products.
MOST_WORKERS = 8

Map = Callable[..., Iterator[Any]]


@contextmanager
def parallel_map(tasks: int) -> Iterator[Map]:
    """Yield a `map`. Threading the products alone would leave the counting, most of the work, on one core."""
    pools = ThreadpoolController()
    threads = min((pool["num_threads"] for pool in pools.info()), default=1)
    workers = min(threads, tasks, MOST_WORKERS)
    if workers < 2:
        yield map
        return

    def limit_openmp() -> None:
        # OpenMP's limit belongs to a thread, and torch sets its own when a thread first calls it.
        if torch := sys.modules.get("torch"):
            torch.get_num_threads()
        pools.select(user_api="openmp").limit(limits=threads // workers)

    with pools.limit(limits=threads // workers), ThreadPoolExecutor(workers, initializer=limit_openmp) as pool:
        yield pool.map
