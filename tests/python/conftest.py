from collections.abc import Iterator

import pytest

import tensorkiln
from cuda_simulator import CudaSimulator
from ssh_server import SshServer


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--target", help="what tensorkiln.compile compiles for when a test does not say")


@pytest.fixture(autouse=True, scope="session")
def default_target(request: pytest.FixtureRequest) -> None:
    if target := request.config.getoption("--target"):
        defaults = tensorkiln.compile.__kwdefaults__
        assert defaults is not None and "target" in defaults
        defaults["target"] = target


@pytest.fixture
def ssh_server(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Iterator[SshServer]:
    server = SshServer(tmp_path_factory.mktemp("ssh"))
    for name, value in server.environment().items():
        monkeypatch.setenv(name, value)
    yield server
    server.close()


@pytest.fixture
def ssh_host(ssh_server: SshServer) -> str:
    return ssh_server.url


@pytest.fixture
def cuda_simulator(tmp_path_factory: pytest.TempPathFactory) -> CudaSimulator:
    return CudaSimulator(tmp_path_factory.mktemp("cuda"))
