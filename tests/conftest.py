import pytest

from tests.engine.support import Builds, Workdir

pytest_plugins = ["tests.findings.fixtures"]


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    return Builds(tmp_path_factory.mktemp("builds"))


@pytest.fixture
def workdir(tmp_path, builds):
    workdir = Workdir(tmp_path, builds)
    yield workdir
    assert workdir.survivors() == []
