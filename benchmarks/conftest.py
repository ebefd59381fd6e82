"""Every benchmark runs dmlbench and its peers in turn, and the summary gives their ratios.

With --benchmark-disable, each runs once at a small size.
"""

import statistics
import time

import pytest

_RATIOS = pytest.StashKey[list]()
_elapsed = [0.0]


def reported_time():
    """pytest-benchmark's clock. It moves by what each call reports, so that its table shows the same figures."""
    return _elapsed[0]


def pytest_collection_modifyitems(items):
    for item in items:
        if "side_by_side" in item.fixturenames:
            item.add_marker(pytest.mark.benchmark(timer=reported_time))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DMLBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def full_size(request):
    return not request.config.getoption("benchmark_disable")


@pytest.fixture
def side_by_side(benchmark, request, full_size):
    """Time `ours` with pytest-benchmark, and each peer before every round. Returns all the last results.

    A call that has repeated its work itself, or timed a part of it, returns `Seconds`.
    """

    def compare(ours, rounds=3, **peers):
        seconds, results = {name: [] for name in ("ours", *peers)}, {}

        def call(name, work):
            started = time.perf_counter()
            results[name] = result = work()
            seconds[name].append(result if isinstance(result, Seconds) else time.perf_counter() - started)
            _elapsed[0] += seconds[name][-1]

        def call_peers():
            for name, work in peers.items():
                call(name, work)

        benchmark.pedantic(call, setup=lambda: call_peers() or (("ours", ours), {}), rounds=rounds)
        medians = {name: statistics.median(times) for name, times in seconds.items()}
        benchmark.extra_info["median_seconds"] = medians
        if full_size:
            ratios = (f"{name} {medians[name]:.4g} s = {medians[name] / medians['ours']:.2f}x" for name in peers)
            line = "; ".join([f"{request.node.name}: ours {medians['ours']:.4g} s", *ratios])
            request.config.stash.setdefault(_RATIOS, []).append(line)
        return results

    return compare


class Seconds(float):
    pass


def pytest_terminal_summary(terminalreporter, config):
    if lines := config.stash.get(_RATIOS, []):
        terminalreporter.section("median times, and each peer's as a multiple of ours")
        terminalreporter.write_line("\n".join(lines))
