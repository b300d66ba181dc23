"""YAML as dicts, lists and strings that remember where they stand in the text, so that it can be edited in place."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from kvgauge.errors import UserError

DEPTH = 200  # KServe's CRDs nest about 30 deep


@dataclass(slots=True)
class Span:
    start: int
    end: int
    flow: bool = False  # in brackets, as JSON is


class Text(str):
    """Every scalar stays text, so nothing depends on whether `on` or `0755` is a string. Null is the empty text."""

    span: Span


class List(list[Any]):
    span: Span


class Map(dict[str, Any]):
    span: Span


@dataclass
class Document:
    root: Any
    has_aliases: bool


def parse(text: str) -> list[Document]:
    events = yaml.parse(text, Loader=yaml.CSafeLoader)
    documents = []
    try:
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                builder = _Builder(events)
                documents.append(Document(builder.node(next(events), DEPTH), builder.has_aliases))
    except yaml.MarkedYAMLError as error:
        # Not the whole message: it quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise UserError("not valid YAML: it holds control characters") from None
    return documents


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, Any] = {}
        self._end = 0  # of the last thing read, without the comments and blank lines that follow it
        self.has_aliases = False

    def node(self, event: Any, depth: int) -> Any:
        place = f"line {event.start_mark.line + 1}"
        if depth == 0:
            raise UserError(f"{place}: nested more than {DEPTH} deep, so not a Kubernetes manifest")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise UserError(f"{place}: not valid YAML: an alias has no anchor before it")
            self.has_aliases, self._end = True, _end(event)
            return self._anchors[event.anchor]
        node: Any
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in ("~", "null", "Null", "NULL")
            node, self._end = Text("" if is_null else event.value), _end(event)
        else:
            children = []
            while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                children.append(self.node(child, depth - 1))
            if event.flow_style:
                self._end = _end(child)
            node = List(children) if isinstance(event, yaml.SequenceStartEvent) else _mapping(children, place)
        node.span = Span(event.start_mark.index, self._end, bool(getattr(event, "flow_style", False)))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node


def _end(event: Any) -> int:
    return int(event.end_mark.index)


def _mapping(children: list[Any], place: str) -> Map:
    if not all(isinstance(key, str) for key in children[::2]):
        raise UserError(f"{place}: a key is not text; if this is a Helm template, render it with `helm template` first")
    mapping = Map()
    for key, value in zip(children[::2], children[1::2], strict=True):
        mapping.pop(key, None)  # of a repeated key the last counts, and so must its position
        mapping[key] = value
    merged = mapping.get("<<")
    for other in merged if isinstance(merged, list) else [merged]:
        if isinstance(other, dict):
            mapping.update({key: value for key, value in other.items() if key not in mapping})
    return mapping


def at(node: Any, *path: str) -> Any:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def text_at(node: Any, *path: str) -> str:
    found = at(node, *path)
    return found if isinstance(found, str) else ""


def maps_at(node: Any, *path: str) -> list[Any]:
    found = at(node, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def texts_at(node: Any, *path: str) -> list[str]:
    found = at(node, *path)
    return [item for item in found if isinstance(item, str)] if isinstance(found, list) else []
