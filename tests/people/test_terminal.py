"""The live views in a real terminal."""

import os
import re
import shlex
import subprocess

import pytest

from tests.people.engines import ESCAPES, working
from tests.support.pages import RECORDINGS
from tests.support.places import KVGAUGE, program
from tests.support.processes import StandIn, eventually


class Terminal:
    def __init__(self, socket):
        self._tmux = [program("tmux"), "-u", "-f", "/dev/null", "-S", str(socket)]

    def tmux(self, *arguments):
        return subprocess.check_output([*self._tmux, *arguments], encoding="utf-8")

    def run(self, *arguments):
        command = f"trap : INT; {shlex.join([KVGAUGE, *map(str, arguments)])}; echo exit $?; cat"
        self.tmux("new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", command)

    def showing(self, words):
        return eventually(lambda: screen if words in (screen := self.tmux("capture-pane", "-p")) else None)


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path / "tmux")
    yield terminal
    terminal.tmux("kill-server")


def test_the_demo_fits_a_small_screen_with_its_url(terminal):
    terminal.run("demo", "--speed", "20", "--loop", "--listen", "127.0.0.1:0")
    terminal.showing("Saturated by prefill")
    screen = terminal.showing("Cache  ")
    assert re.search(r"Scrape http://127.0.0.1:\d+/metrics", screen)
    assert len(re.findall(r"Raw KV gauge +\d+% +\S+", screen)) == 1
    terminal.tmux("send-keys", "C-c")
    terminal.showing("exit 0")


def test_watch_follows_an_engine_down_and_is_not_steered_by_it(terminal):
    with StandIn({"/metrics": working(ESCAPES)}) as engine:
        terminal.run("inspect", engine.url, "--watch", "--interval", "0.1")
        assert r"\x1b]0;hacked" in terminal.showing("Keeping up")
        assert "hacked" not in terminal.tmux("display", "-p", "#{pane_title}")
    assert "Headroom" not in terminal.showing("Down since")


def test_replay_shows_progress_and_then_clears_it(terminal, tmp_path):
    pipe = tmp_path / "slow.jsonl.gz"
    os.mkfifo(pipe)
    terminal.run("replay", pipe)
    terminal.showing("Replaying")
    pipe.write_bytes((RECORDINGS / "vllm-0.36.0-restart" / "scrapes.jsonl.gz").read_bytes())
    screen = terminal.showing("exit 0")
    assert "down" in screen
    assert "Replaying" not in screen
