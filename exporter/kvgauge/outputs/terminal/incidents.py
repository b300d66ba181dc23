"""The story of a run: a table of its incidents, and what was found at the worst moment of each."""

from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.table import Table

from kvgauge.diagnosis.incidents import Incident, Story
from kvgauge.diagnosis.words import clock, count, duration, percent
from kvgauge.outputs.terminal.text import COLOURS, labelled, text

_TOLD_IN_FULL = 5


def incident_report(story: Story) -> RenderableType:
    title = f"{story.subject}; {count(story.scrapes, 'scrape')} over {duration(story.seconds)}"
    if story.began is not None:
        title += f" from {datetime.fromtimestamp(max(story.began, 0), UTC):%Y-%m-%d %H:%M:%S} UTC"
    parts: list[RenderableType] = [text(title, "dim"), ""]
    notes = labelled()
    if story.incidents:
        parts += [_table(story.incidents), ""]
        if story.unlisted:
            parts += [text(f"Not listed: {count(story.unlisted, 'shorter incident')}."), ""]
        longest = sorted(story.incidents, key=lambda incident: -incident.seconds)[:_TOLD_IN_FULL]
        for incident in sorted(longest, key=lambda incident: incident.start):
            finding = incident.finding
            notes.add_row(f"From {clock(incident.start)}", text(finding.verdict, f"bold {COLOURS[finding.severity]}"))
            notes.add_row("", text(finding.next_step or ""))
    elif not story.load_known:
        parts += [text("Never down, but its load is unknown: no page counts running or waiting requests.", "bold"), ""]
    else:
        usage = story.highest_raw_usage
        peak = "" if usage is None else f" The raw KV gauge peaked at {percent(usage)}."
        parts += [text(f"No incident: the engine was never seen saturated, stalled or down.{peak}", "bold green"), ""]
    if story.cache:
        notes.add_row("Cache, mostly", text(story.cache.verdict))
    return Group(*parts, notes)


def _table(incidents: list[Incident]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in ("Start", "Lasted", "Incident", "Cause", "Longest wait", "Mean raw KV gauge"):
        table.add_column(heading, justify="left" if heading in ("Incident", "Cause") else "right")
    for incident in incidents:
        table.add_row(
            clock(incident.start),
            duration(incident.seconds) + ("" if incident.ended else ", not over"),
            text(incident.kind, COLOURS[incident.finding.severity]),
            incident.cause or "-",
            "-" if incident.longest_wait is None else duration(incident.longest_wait),
            "-" if incident.mean_raw_usage is None else percent(incident.mean_raw_usage),
        )
    return table
