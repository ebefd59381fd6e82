"""Worker processes, each with a device and a fixed number of threads.

Runs never happen in the caller's process. A fresh one runs the source that was hashed, has none of the
caller's torch settings, and can crash without ending the grid.
"""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import loky
import numpy as np

from dmlbench.source import sources
from dmlbench.startup import THREAD_VARIABLES, collect_garbage_rarely

_ENVIRONMENT = {
    # cuBLAS repeats its bits only with a fixed workspace.
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    # glibc would hand each step's activations back to the system, and fault them in again at the next.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
}
_POLL_SECONDS = 0.25
# Rare, as each look interrupts a kernel that is being timed.
_PARENT_POLL_SECONDS = 1


@dataclass(frozen=True, eq=False)
class Errand:
    """A worker calls `function(*arguments, device, report)`; `report` takes the share that is done."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    threads: int = 1
    weight: float = 1.0


class Crew:
    def __init__(self, devices: list[str], size: int, code: dict[str, str]) -> None:
        """`code` holds the digest that each module must have when a worker imports it."""
        self._devices = [devices[slot % len(devices)] for slot in range(size)]
        self._code = code
        # An executor per worker, so that a crash is pinned on the one errand that it ended.
        self._workers: dict[int, tuple[int, Any]] = {}
        self._scratch = TemporaryDirectory(prefix="dmlbench-")
        self._shares_file = Path(self._scratch.name) / "shares"
        self._shares = np.memmap(self._shares_file, np.float64, "w+", shape=size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for slot in list(self._workers):
            self._dismiss(slot)
        del self._shares
        self._scratch.cleanup()

    def carry_out(
        self, errands: Iterable[Errand], on_progress: Callable[[float], None]
    ) -> Iterator[tuple[Errand, "Future[Any]"]]:
        """Yield each errand as it ends. `on_progress` is told the share of all the work that is done."""
        waiting = deque(errands)
        total, done = sum(errand.weight for errand in waiting), 0.0
        busy: dict[Future[Any], tuple[int, Errand]] = {}
        idle = deque(range(len(self._devices)))
        while waiting or busy:
            while waiting and idle:
                slot, errand = idle.popleft(), waiting.popleft()
                busy[self._submit(slot, errand)] = slot, errand
            ended = wait(busy, _POLL_SECONDS, FIRST_COMPLETED).done
            for future in ended:
                self._shares[busy[future][0]] = 1
            on_progress((done + sum(errand.weight * self._shares[slot] for slot, errand in busy.values())) / total)
            for future in ended:
                slot, errand = busy.pop(future)
                done += errand.weight
                idle.appendleft(slot)
                if future.exception() is not None:
                    self._dismiss(slot)
                yield errand, future

    def _submit(self, slot: int, errand: Errand) -> "Future[Any]":
        if slot in self._workers and self._workers[slot][0] != errand.threads:
            self._dismiss(slot)
        if slot not in self._workers:
            environment = _ENVIRONMENT | dict.fromkeys(THREAD_VARIABLES, str(errand.threads))
            executor = loky.ProcessPoolExecutor(1, initializer=_start, initargs=(os.getpid(),), env=environment)
            self._workers[slot] = errand.threads, executor
        self._shares[slot] = 0
        arguments = errand, self._devices[slot], self._code, self._shares_file, slot
        return self._workers[slot][1].submit(_serve, *arguments)

    def _dismiss(self, slot: int) -> None:
        self._workers.pop(slot)[1].shutdown(kill_workers=True)


def _start(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    collect_garbage_rarely()
    # Ctrl-C reaches every process of the terminal. The parent answers it, by ending the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


_verified = threading.Event()


def _serve(errand: Errand, device: str, code: dict[str, str], shares_file: Path, slot: int) -> Any:
    if not _verified.is_set():
        for module in code:
            import_module(module)
        if sources(code) != code:
            raise RuntimeError("dmlbench's source changed after this command began. Run the command again.")
        _verified.set()
    shares = np.memmap(shares_file, np.float64, "r+")
    return errand.function(*errand.arguments, device, lambda share: shares.put(slot, share))
