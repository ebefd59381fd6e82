import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.made_up import write_cub

settings.register_profile(
    "seeded", derandomize=True, max_examples=30, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("DMLBENCH_TEST_DATA")
    if not folder:
        pytest.skip("DMLBENCH_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test reads or fills the user's own cache and data folders."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DMLBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("DMLBENCH_DATA", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(scope="session")
def birds(tmp_path_factory):
    return write_cub(tmp_path_factory.mktemp("birds"))


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    """Settings for a very small timm model, with a checkpoint that stands in for pretrained weights."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model = timm.create_model("test_resnet", zero_init_last=False)
    model(torch.randn(8, 3, 32, 32))  # Moves the BatchNorm statistics off their initial values.
    file = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(model.state_dict(), file)
    return {"backbone": "test_resnet", "weights": str(file), "image_size": 32, "batch_size": 16, "steps": 6}
