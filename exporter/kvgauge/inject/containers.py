"""Finds the engines that a container starts, from its command, its variables and its image."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kvgauge.engines import launch
from kvgauge.engines.launch.command import UNKNOWN, Command, whole_number
from kvgauge.engines.launch.launch import Launch
from kvgauge.inject.manifests import Manifests
from kvgauge.inject.pods import Pod
from kvgauge.inject.shell import Shell, unknown
from kvgauge.inject.tree import at, maps_at, text_at, texts_at

# Kubernetes' own $(NAME) and $$, and the Go templates that KServe fills in.
_REFERENCE = re.compile(r"\$\$|\$\(([A-Za-z_][\w.-]*)\)|\{\{[^{}]*\}\}")


@dataclass
class Server:
    engine: str
    launch: Launch
    key_secret: dict[str, str] | None  # the name and key of the Secret that holds its API key


def servers(pod: Pod, manifests: Manifests) -> Iterator[Server]:
    for container in pod.containers:
        environment = _Environment(Shell(), dict(pod.variables))
        environment.read(container, pod, manifests)
        words = [environment.expand(word) for key in ("command", "args") for word in texts_at(container, key)]
        whole = Command(words, environment.values)
        commands = environment.shell.commands(whole)
        found = [(engine, engine.read(each)) for each in commands if (engine := launch.started_by(each))]
        if not found and not texts_at(container, "command"):
            engine = launch.entry_point_of(text_at(container, "image"))
            found = [(engine, engine.read(whole))] if engine else []
        for engine, started in found:
            if started.port is None:
                started.port = _probed_port(container)
            started.tls |= text_at(container, "readinessProbe", "httpGet", "scheme") == "HTTPS"
            started.tls |= text_at(container, "livenessProbe", "httpGet", "scheme") == "HTTPS"
            yield Server(engine.name, started, environment.secret(started.api_key or ""))


@dataclass
class _Environment:
    shell: Shell
    values: dict[str, str]
    secrets: dict[str, dict[str, str]] = field(default_factory=dict)
    whole_secrets: list[Any] = field(default_factory=list)  # entries of envFrom

    def read(self, container: Any, pod: Pod, manifests: Manifests) -> None:
        def config_map(name: str) -> Any:
            return at(manifests.find("ConfigMap", name, beside=pod.owner), "data")

        for source in maps_at(container, "envFrom"):
            if "secretRef" in source:
                self.whole_secrets.append(source)
            elif isinstance(data := config_map(text_at(source, "configMapRef", "name")), dict):
                self.values |= {text_at(source, "prefix") + key: text_at(data, key) for key in data}
            else:
                self.values[UNKNOWN] = ""  # any variable may be set, so `${PORT:-8000}` need not be 8000
        for entry in maps_at(container, "env"):
            name, source = text_at(entry, "name"), entry.get("valueFrom")
            self.values[name] = unknown(name) if source else self.expand(text_at(entry, "value"))
            if secret := at(source, "secretKeyRef"):
                self.secrets[unknown(name)] = {key: text_at(secret, key) for key in ("name", "key")}
            elif reference := at(source, "configMapKeyRef"):
                value = text_at(config_map(text_at(reference, "name")), text_at(reference, "key"))
                self.values[name] = value or unknown(name)

    def expand(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            if match[1]:
                return self.shell.counted(self.values.get(match[1], unknown(match[1])))
            return "$" if match[0] == "$$" else UNKNOWN

        return _REFERENCE.sub(value, text)

    def secret(self, value: str) -> dict[str, str] | None:
        variable = re.fullmatch(unknown(r"(\w+)"), value)
        if variable and variable[1] not in self.values and len(self.whole_secrets) == 1:
            (source,) = self.whole_secrets
            key = variable[1].removeprefix(text_at(source, "prefix"))
            return {"name": text_at(source, "secretRef", "name"), "key": key}
        return self.secrets.get(value)


def _probed_port(container: Any) -> int | None:
    """The port of the container's health check, or else its only port."""
    ports = {text_at(port, "name"): text_at(port, "containerPort") for port in maps_at(container, "ports")}
    for probe in ("readinessProbe", "startupProbe", "livenessProbe"):
        if port := text_at(container, probe, "httpGet", "port") or text_at(container, probe, "tcpSocket", "port"):
            return whole_number(ports.get(port, port))
    return whole_number(*ports.values()) if len(maps_at(container, "ports")) == 1 else None
