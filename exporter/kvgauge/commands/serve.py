import argparse
import logging

from kvgauge import settings


def configure(parser: argparse.ArgumentParser) -> None:
    settings.add_flags(parser, settings.FLAGS)
    parser.epilog = "Each flag is also a variable, as KVGAUGE_ENGINE_URL. KVGAUGE_TOKEN holds a bearer token."


def run(options: argparse.Namespace) -> None:
    from kvgauge.sidecar import run_until_signal, serve

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", force=True)
    run_until_signal(serve(settings.load(options)))
