import argparse

from kvgauge import imports, settings


def configure(parser: argparse.ArgumentParser) -> None:
    settings.add_flags(parser, settings.FLAGS)
    parser.epilog = "Each flag is also a variable, as KVGAUGE_ENGINE_URL. KVGAUGE_TOKEN holds a bearer token."


def run(options: argparse.Namespace) -> None:
    chosen = settings.load(options)
    with imports.lean():
        from kvgauge.sidecar import run_sidecar
    run_sidecar(chosen)
