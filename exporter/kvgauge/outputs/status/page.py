"""The status page: one document that asks for nothing but itself."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from kvgauge import __version__
from kvgauge.assessment import Assessment
from kvgauge.diagnosis.engine import diagnose
from kvgauge.diagnosis.words import number
from kvgauge.outputs.status.plots import plots
from kvgauge.outputs.status.trends import Trend

NAMES = {"load": "Load", "raw_usage": "Raw KV gauge", "headroom": "Headroom", "hit_rate": "Hit rate"}
_HTML, _STYLE, _SCRIPT = (
    files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.css", "refresh.js")
)
_TEMPLATE = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True).from_string(
    _HTML, globals={"style": _STYLE, "script": _SCRIPT, "version": __version__, "number": number, "names": NAMES}
)


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Cache-Control": "no-store",
    "Content-Security-Policy": f"default-src 'none'; style-src {_allowed(_STYLE)}; script-src {_allowed(_SCRIPT)}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'",
}


def status_page(assessments: Sequence[Assessment], trends: Mapping[str, Trend]) -> str:
    return _TEMPLATE.render(engines=[(diagnose(one), plots(trends[one.target].points())) for one in assessments])
