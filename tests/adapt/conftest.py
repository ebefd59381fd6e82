import pytest

from tests.adapt.made_up import write_archives


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    return write_archives(tmp_path_factory.mktemp("digits"))
