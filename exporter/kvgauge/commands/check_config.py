import argparse
from pathlib import Path

from kvgauge import settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="YAML settings")


def run(options: argparse.Namespace) -> None:
    settings.read_file(options.file)
    print(f"{options.file}: valid")
