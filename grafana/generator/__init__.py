"""The source of grafana/dashboards. `pytest tests/dashboards --update` rewrites the JSON."""

import json

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana.generator import cache, fleet, replica

DASHBOARDS = {"fleet": fleet.build, "replica": replica.build, "cache": cache.build}


def render(name: str) -> str:
    return json.dumps(DASHBOARDS[name](), cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
