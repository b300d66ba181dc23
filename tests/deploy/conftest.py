import pytest

from tests.deploy.cluster import control_plane
from tests.support.pages import case
from tests.support.processes import StandIn


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture
def engine_url():
    """A server that answers /metrics with a page of a data-parallel vLLM."""
    with StandIn({"/metrics": case("vllm-data-parallel")[0]}) as engine:
        yield engine.url
