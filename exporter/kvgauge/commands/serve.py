import argparse

from kvgauge import settings
from kvgauge.commands.period import check_selector, check_source


def configure(parser: argparse.ArgumentParser) -> None:
    settings.add_flags(parser, settings.FLAGS)
    parser.epilog = "Each flag is also a variable, as KVGAUGE_ENGINE_URL. KVGAUGE_TOKEN holds a bearer token."


def run(options: argparse.Namespace) -> None:
    from kvgauge.sidecar import run_sidecar  # slow to import, and not needed for --help

    chosen = settings.load(options)
    check_source(options, "--engine-url", options.engine_url)
    check_selector(chosen)
    run_sidecar(chosen)
