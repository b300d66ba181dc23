"""Settings: a flag, then a KVGAUGE_* variable, then the YAML file, then the default."""

import argparse
import difflib
import os
import re
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from kvgauge import limits
from kvgauge.errors import UsageError, UserError
from kvgauge.model.engine import Objectives
from kvgauge.reading import Role

CachedBlocks = Literal["used", "free"]
Count = Annotated[int, Meta(gt=0, le=10**12)]
MetricName = Annotated[str, Meta(pattern=r"^[a-zA-Z_:][a-zA-Z0-9_:]*$")]
FileName = Annotated[str, Meta(pattern=r"^[^\x00]*$")]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    engine_url: Annotated[
        tuple[str, ...],
        Meta(min_length=1, max_length=limits.ENGINES, description="the engine's base or metrics URL; repeatable"),
    ] = ("http://127.0.0.1:8000",)
    listen: Annotated[str, Meta(description="HOST:PORT to serve on")] = "127.0.0.1:9488"
    poll_interval: Annotated[
        Annotated[float, Meta(ge=0.05, le=3600)] | None,
        Meta(description="seconds between polls (default: 1, or slower where the page is costly or the engine idle)"),
    ] = None
    window: Annotated[float, Meta(ge=5, le=3600, description="seconds over which ratios are taken")] = 60
    tolerated_delay: Annotated[
        Annotated[float, Meta(gt=0, le=3600)] | None,
        Meta(description="seconds of queueing that count as saturation (default: 1.5, or four prefills if longer)"),
    ] = None
    slo_ttft: Annotated[
        Annotated[float, Meta(gt=0, le=3600)] | None,
        Meta(description="objective for the 90th percentile of the time to first token (TTFT), such as 2s"),
    ] = None
    slo_itl: Annotated[
        Annotated[float, Meta(gt=0, le=3600)] | None,
        Meta(description="objective for the mean time between tokens (ITL), such as 50ms"),
    ] = None
    token_file: Annotated[FileName | None, Meta(description="file with the engine's bearer token")] = None
    ca_file: Annotated[FileName | None, Meta(description="PEM file of a private certificate authority")] = None
    role: Annotated[Role | None, Meta(description="unified, prefill or decode (default: detected)")] = None
    max_concurrency: Annotated[
        Count | None, Meta(description="the engine's limit on running requests, per rank (default: read or learned)")
    ] = None
    kv_capacity_tokens: Annotated[
        Count | None, Meta(description="the KV pool's size per rank, where the engine does not tell")
    ] = None
    cached_blocks: Annotated[
        CachedBlocks,
        Meta(description="whether LMDeploy's usage gauge counts cached blocks as used or as free"),
    ] = "used"
    host_cache_bytes: Annotated[
        Annotated[int, Meta(gt=0, le=10**15)] | None,
        Meta(description="host memory that in-process LMCache may take, over all its workers"),
    ] = None
    # Maps a new or forked metric name to a known one. It has no flag.
    metric_names: dict[MetricName, MetricName] = {}

    def objectives(self, model: str) -> Objectives:
        return Objectives(self.slo_ttft, self.slo_itl)

    @property
    def address(self) -> tuple[str, int]:
        match = re.fullmatch(r"(?:\[(.+)\]|([^:]*)):(\d{1,5})", self.listen)
        if match is None or int(match[3]) > 65535:
            raise UserError(f"{self.listen!r} is not HOST:PORT")
        return match[1] or match[2], int(match[3])


_TYPES = typing.get_type_hints(Settings, include_extras=True)
_DURATIONS = ("poll_interval", "window", "tolerated_delay", "slo_ttft", "slo_itl")
_CHOICES = {"role": typing.get_args(Role), "cached_blocks": typing.get_args(CachedBlocks)}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
FLAGS = tuple(name for name in _TYPES if name != "metric_names")
CONNECTION_FLAGS = ("token_file", "ca_file")


def add_flags(parser: argparse.ArgumentParser, names: Iterable[str] = ()) -> None:
    """Adds --config, and a flag for each of these settings."""
    parser.add_argument("--config", metavar="FILE", help="YAML settings")
    for name in names:
        default = getattr(Settings(), name)
        shown = "" if default is None else f" (default: {default[0] if name == 'engine_url' else default})"
        parser.add_argument(
            _flag(name),
            action="append" if name == "engine_url" else "store",
            metavar="SECONDS" if name in _DURATIONS else name.rpartition("_")[2].upper(),
            help=_TYPES[name].__metadata__[0].description + shown,
        )


def load(options: argparse.Namespace, environment: Mapping[str, str] = os.environ) -> Settings:
    path = options.config or environment.get("KVGAUGE_CONFIG")
    values = read_file(Path(path)) if path else {}
    for name in FLAGS:
        variable = f"KVGAUGE_{name.upper()}"
        if (given := getattr(options, name, None)) is not None:
            try:
                values[name] = _convert(name, given, _flag(name))
            except UserError as error:
                raise UsageError(str(error)) from None
        elif text := environment.get(variable, "").strip():
            values[name] = _convert(name, text, variable)
    return Settings(**values)


def read_file(path: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value, line in _yaml_entries(path):
        name, place = str(key).lower().replace("-", "_"), f"{path}, line {line}"
        if name not in _TYPES:
            (nearest,) = difflib.get_close_matches(name, _TYPES, 1, cutoff=0)
            raise UserError(f"{place}: unknown setting {key!r}; did you mean {nearest!r}?")
        if name in values:
            raise UserError(f"{place}: {name} is set twice")
        if value is not None:
            values[name] = _convert(name, value, f"{place}: {name}")
    return values


def seconds(text: str) -> float:
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?|\.\d+) *(ms|s|m|h)?", text.strip().lower())
    if match is None or not float(match[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a length of time, such as 30, 500ms or 2m")
    return float(match[1]) * _SECONDS[match[2] or "s"]


def normal_url(text: str) -> str:
    """The URL with its scheme. Errors never quote it, since it may hold a password."""
    url = text.strip() if "://" in text else f"http://{text.strip()}"
    try:
        parts = urlsplit(url)
        if "@" in parts.path + parts.query + parts.fragment:  # else the user's name would be taken for the host
            raise UserError("in a URL's password, write / ? # as %2F %3F %23; in its path or query, write @ as %40")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not re.search(r"\s", url):
            return url
    except ValueError:
        pass
    raise UserError("expected a URL such as http://127.0.0.1:8000")


def _yaml_entries(path: Path) -> Iterator[tuple[object, object, int]]:
    """The file's keys with their values and lines. A plain load would let a repeated key win in silence."""
    import yaml  # most sidecars have no settings file

    with path.open("rb") as file:
        data = file.read(limits.SETTINGS_BYTES + 1)
    if len(data) > limits.SETTINGS_BYTES:
        raise UserError(f"{path}: larger than {limits.SETTINGS_BYTES // limits.MIB} MiB, so not a settings file")
    try:
        loader = yaml.SafeLoader(data)
        root = loader.get_single_node()
        if root is None or root.tag.endswith(":null"):
            return
        if not isinstance(root, yaml.MappingNode):
            raise UserError(f"{path}: expected lines of the form `setting: value`")
        for key, value in root.value:
            if not _is_flat(key, 0) or not _is_flat(value, 1):
                raise UserError(f"{path}, line {key.start_mark.line + 1}: no setting is as long or as nested as this")
            yield key.value, loader.construct_document(value), key.start_mark.line + 1
    except yaml.MarkedYAMLError as error:
        # Not the whole message: it quotes the line, which may hold a password.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        odd = "; use plain spaces, not tabs or no-break spaces" if re.search(rb"\t|\xc2\xa0", data) else ""
        raise UserError(f"{path}{line}: not valid YAML: {error.problem}{odd}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
    except (LookupError, AttributeError, TypeError, ArithmeticError):  # PyYAML trusts a tag such as !!bool
        raise UserError(f"{path}: not valid YAML: a value is not of the type that its tag names") from None


def _is_flat(node: Any, depth: int) -> bool:
    """With aliases, a few nested lines could stand for more data than there is memory."""
    if isinstance(node.value, str):
        return len(node.value) <= limits.SETTING_CHARACTERS
    parts = [part for pair in node.value for part in pair] if node.id == "mapping" else node.value
    return depth > 0 and all(_is_flat(part, depth - 1) for part in parts)


def _convert(name: str, value: Any, place: str) -> Any:
    if isinstance(value, str):
        if name == "engine_url":
            value = value.replace(",", " ").split()
        elif name in _CHOICES:
            value = value.lower()
    try:
        if name in _DURATIONS and isinstance(value, str):
            value = seconds(value)
        value = msgspec.convert(value, _TYPES[name], strict=False)
        if name == "engine_url":
            return tuple(dict.fromkeys(map(normal_url, value)))
        if name == "listen":
            _ = Settings(listen=value).address
    except (msgspec.ValidationError, UnicodeError, UserError, argparse.ArgumentTypeError) as error:
        choices = f"; expected one of {', '.join(_CHOICES[name])}" if name in _CHOICES else ""
        raise UserError(f"{place}: {error}{choices}") from None
    return value


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
