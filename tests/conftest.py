import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--update", action="store_true", help="rewrite golden and generated files")
    parser.addoption("--engine-url", help="run the live tests against the real engine at this URL")


@pytest.fixture
def golden(request):
    """Asserts that a committed file holds this text; --update rewrites it first."""

    def check(path, text):
        if request.config.getoption("--update"):
            path.write_text(text)
        assert path.read_text() == text, f"{path.name} is out of date: run scripts/test --update"

    return check
