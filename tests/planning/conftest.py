import json

import pytest

from kvgauge.cli import main


@pytest.fixture
def plan(capsys):
    """Runs the command and gives its exit status, output and errors."""

    def run(*arguments):
        try:
            status = main(["plan", *map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def answer(plan):
    def run(*arguments):
        status, output, errors = plan(*arguments, "--format", "json")
        assert status == 0, errors
        return json.loads(output)

    return run


@pytest.fixture
def config_file(tmp_path):
    def write(config):
        path = tmp_path / "config.json"
        path.write_text(json.dumps(config))
        return path

    return write
