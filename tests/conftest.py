import pytest

from tests.engine.support import Builds, Desk

pytest_plugins = ["tests.findings.fixtures"]


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    return Builds(tmp_path_factory.mktemp("builds"))


@pytest.fixture
def desk(tmp_path, builds):
    desk = Desk(tmp_path, builds)
    yield desk
    assert desk.survivors() == []
