"""A dashboard: its variables, its links and the grid of its panels."""

from collections.abc import Sequence
from typing import Any

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from grafana.generator.selection import variables


def page(name: str, title: str, purpose: str, *rows: Sequence[Any], one_replica: bool = False) -> model.Dashboard:
    """The panels of each row share its width evenly."""
    others = dashboard.DashboardLink("kvgauge").type(model.DashboardLinkType.DASHBOARDS).tags(["kvgauge"])
    board = (
        dashboard.Dashboard(f"kvgauge / {title}")
        .uid(f"kvgauge-{name}")
        .description(purpose)
        .tags(["kvgauge"])
        .time("now-30m", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .variables(variables(one_replica=one_replica))
        .link(others.include_vars(True).keep_time(True))
    )
    panels = [panel.span(24 // len(row)) for row in rows for panel in row]
    for identity, panel in enumerate(panels, start=1):
        board.with_panel(panel.id(identity))
    return _without_stray_defaults(board.build())


def _without_stray_defaults(board: model.Dashboard) -> model.Dashboard:
    """The SDK fills in defaults that Grafana's schema does not allow: an interval variable's, and a table's footer."""
    for variable in board.templating.list_val:
        variable.auto = variable.auto_count = variable.auto_min = None
    for panel in board.panels:
        if panel.type_val == "table":
            panel.options.footer = None
    return board
