import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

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
