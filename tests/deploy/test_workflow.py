"""The GitHub workflow and the shell scripts, through their linters."""

import subprocess

from tests.support.places import ROOT, program


def lint(*command):
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_actionlint_finds_nothing():
    lint(program("actionlint"), f"-shellcheck={program('shellcheck')}", ".github/workflows/ci.yaml")


def test_shellcheck_finds_nothing():
    scripts = [path for path in (ROOT / "scripts").iterdir() if path.is_file() and not path.suffix]
    lint(program("shellcheck"), "--severity=warning", ".ci/run", *scripts, *ROOT.glob(".ci/tools/*.sh"))
