import pytest
import torch

from dmlbench.losses import arrays, core
from tests.losses.support import VARIANTS


@pytest.fixture(params=VARIANTS, ids=str)
def variant(request):
    return request.param


@pytest.fixture(params=["numpy", "torch"])
def route(request, monkeypatch):
    """Runs a test twice: as on a CPU, and through the torch operations that a GPU uses."""
    if request.param == "torch":
        monkeypatch.setattr(core, "arrays_for", lambda x: arrays.TorchArrays(x.dtype, x.device))
    return request.param


@pytest.fixture
def deterministic():
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(before)
