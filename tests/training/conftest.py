import pytest
import torch


@pytest.fixture(autouse=True)
def as_in_a_worker():
    """Runs here happen in the test's own process, so its torch settings are put back afterwards."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
    torch.use_deterministic_algorithms(False)
