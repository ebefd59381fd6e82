"""How do time and memory grow with the batch? No measurement makes a fault; only a failure at a modest size does."""

import math
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from dmlbench.losses.soundness.batches import clustered
from dmlbench.losses.soundness.finding import Fault, Outcome
from dmlbench.losses.soundness.subject import Subject

# The number of classes stays, so that the triplets grow as the cube of the rows.
_CLASSES = 8
_ALWAYS, _IF_CHEAP = (32, 64), (128, 256, 512)
_CHEAP_SECONDS, _CHEAP_BYTES = 0.03, 2**25
_STEEP = 2.6


def growth(subject: Subject) -> Outcome:
    seconds: dict[int, float] = {}
    memory: dict[int, int] = {}
    for size in _ALWAYS + _IF_CHEAP:
        if size in _IF_CHEAP and (seconds[size // 2] > _CHEAP_SECONDS or memory[size // 2] > _CHEAP_BYTES):
            break
        work = partial(subject.run, clustered((size // _CLASSES,) * _CLASSES), subject.fresh())
        try:
            seconds[size], memory[size] = _seconds(work), _bytes(work)
        except Fault as fault:
            if size in _ALWAYS:
                raise Fault(f"at {size} rows: {fault}", fault.batch) from fault
            # Whether this size is reached depends on the clock, and a fault must not.
            return "trait", f"at {size} rows: {fault}"
    size = max(seconds)
    smaller = max(size // 4, min(seconds))
    of_time, of_memory = (math.log(costs[size] / costs[smaller], size / smaller) for costs in (seconds, memory))
    return (
        "trait" if max(of_time, of_memory) > _STEEP else "ok",
        f"time grows as rows^{of_time:.1f} and memory as rows^{of_memory:.1f},"
        f" to {1e3 * seconds[size]:.1f} ms and {memory[size] / 2**20:.1f} MiB at {size} rows",
    )


def _seconds(work: Callable[[], object]) -> float:
    """The least of a few calls, on this thread's own clock."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < _CHEAP_SECONDS:
        started = time.thread_time()
        work()
        times.append(time.thread_time() - started)
    return max(min(times), 1e-6)


def _bytes(work: Callable[[], object]) -> int:
    """The largest tensor, plus the peak of Python's and NumPy's memory, which is all that tracemalloc sees."""
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        with (tensors := _LargestTensor()):
            work()
        return tensors.largest + tracemalloc.get_traced_memory()[1] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()


class _LargestTensor(TorchFunctionMode):
    largest = 0

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = function(*arguments, **keywords or {})
        # An expanded view takes no memory of its own.
        if isinstance(result, Tensor) and not result.is_sparse and 0 not in result.stride():
            self.largest = max(self.largest, result.nbytes)
        return result
