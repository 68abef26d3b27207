import json
import shutil

import httpx2
import pytest
from support.factories import FORMAT1_DIRECTORY
from support.servers import start_server_process


@pytest.fixture(scope="session")
def detector_directory(tmp_path_factory):
    """A barely trained detector called `shapes`, without its score threshold so that it returns boxes."""
    directory = shutil.copytree(FORMAT1_DIRECTORY / "detect/run/model", tmp_path_factory.mktemp("models") / "shapes")
    config = json.loads((directory / "config.json").read_text())
    config["network"]["least_score"] = 0
    (directory / "config.json").write_text(json.dumps(config))
    return directory


@pytest.fixture(scope="session")
def server_url(detector_directory):
    with start_server_process(detector_directory) as (_, url):
        yield url


@pytest.fixture
def client(server_url):
    with httpx2.Client(base_url=server_url, trust_env=False, timeout=120) as http_client:
        yield http_client
