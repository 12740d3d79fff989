import os
import shutil

import pytest
from hub_server import WRITE_TOKEN, Hub
from small_runs import small_base, small_run


@pytest.fixture
def hub(tmp_path):
    server = Hub(tmp_path / "hub")
    yield server
    server.shutdown()
    server.server_close()
    shutil.rmtree(server.storage)


@pytest.fixture
def online(hub, tmp_path):
    """The environment of a process whose Hub is the loopback one, with a cache of its own."""
    settings = {"HF_ENDPOINT": hub.url, "HF_TOKEN": WRITE_TOKEN, "HF_HUB_DISABLE_XET": "1", "NO_PROXY": "127.0.0.1"}
    quiet = {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    yield inherited | settings | quiet | {"HF_HOME": str(tmp_path / "home")}
    shutil.rmtree(tmp_path / "home", ignore_errors=True)


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return small_base(tmp_path_factory.mktemp("private-base"))


@pytest.fixture
def run(tmp_path, base):
    return small_run(tmp_path / "run", base)
