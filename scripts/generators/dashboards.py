"""The dashboards' JSON, from grafana/generator."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana.generator import cache, fleet, replica
from scripts.generators import ROOT


def files() -> dict[Path, str]:
    folder = ROOT / "grafana" / "dashboards"
    return {
        folder / f"{name}.json": json.dumps(source.build(), cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
        for name, source in {"fleet": fleet, "replica": replica, "cache": cache}.items()
    }
