"""Decides what each pod gets, edits the manifests, and says what was done."""

import argparse
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kvgauge import settings
from kvgauge.errors import UserError
from kvgauge.inject import kserve, pods, sidecar
from kvgauge.inject.containers import Server, servers
from kvgauge.inject.manifests import Manifests
from kvgauge.inject.pods import Pod
from kvgauge.inject.tree import Document, Text, at, maps_at, text_at

URL_ANNOTATION = "kvgauge/engine-url"
_SLOTS, _CA_FILE = "KVGAUGE_MAX_CONCURRENCY", "KVGAUGE_CA_FILE"


@dataclass(frozen=True)
class Options:
    image: str
    variables: Mapping[str, str] = field(default_factory=dict)  # for every sidecar
    native: bool = True


@dataclass
class Outcome:
    pod: Pod
    document: Document
    verdict: str = "skipped"  # or injected, updated or unchanged
    detail: str = ""
    variables: dict[str, Any] = field(default_factory=dict)
    updates: list[tuple[Text, str]] = field(default_factory=list)


def inject(text: str, options: Options) -> tuple[str, list[Outcome]]:
    manifests = Manifests(re.sub("\r(?!\n)", "\n", text))  # to YAML, a lone CR ends a line too
    if not manifests.objects and any(document.root for document in manifests.documents):
        raise UserError("no Kubernetes object was found: no document has a `kind`")
    outcomes = report = _outcomes(manifests, options)

    # Two kinds of document need another shape before they can be edited. Each change of shape moves all positions.
    changed = {id(each.document): each.document for each in outcomes if each.verdict in ("injected", "updated")}
    if aliased := [document for document in changed.values() if document.has_aliases]:
        for document in aliased:
            manifests.expand_aliases(document)
        manifests = manifests.edited()
        outcomes = _outcomes(manifests, options)
    if groups := [each.pod.leaderless_group for each in outcomes if each.verdict == "injected"]:
        for group in filter(None, groups):
            manifests.duplicate(group, "workerTemplate", "leaderTemplate")
        manifests = manifests.edited()
        outcomes = _outcomes(manifests, options)

    for outcome in outcomes:
        if outcome.verdict == "injected":
            _add(manifests, outcome, options)
        for old, new in outcome.updates:
            manifests.replace(old, new)
    return manifests.text, report


def check(variables: Mapping[str, Any]) -> None:
    """A sidecar with a wrong setting would stop, and keep its pod from becoming ready."""
    literal = {name: value for name, value in variables.items() if isinstance(value, str)}
    settings.load(argparse.Namespace(config=None), literal)


def _outcomes(manifests: Manifests, options: Options) -> list[Outcome]:
    outcomes = [
        Outcome(pod, document)
        for item, document in manifests.objects
        for pod in (*pods.pods(item), *kserve.pods(item, manifests))
    ]
    used = {id(base) for item, _ in manifests.objects for base in kserve.bases(item, manifests).values()}
    with_prefill = {_model(each.pod) for each in outcomes if each.pod.metadata("labels", "llm-d.ai/role") == "prefill"}
    for outcome in outcomes:
        pod = outcome.pod
        if id(pod.owner) in used:
            pod.skipped = "the service that uses it gets the sidecar"
        try:
            found = list(servers(pod, manifests))
        except UserError as error:
            raise UserError(f"{pod.name}: {error}") from None
        for server in found:
            _take_role(server, pod, has_prefill=_model(pod) in with_prefill)
        _decide(outcome, found, options)
    return outcomes


def _model(pod: Pod) -> tuple[str, str]:
    return text_at(pod.owner, "metadata", "namespace"), pod.metadata("labels", "llm-d.ai/model")


def _take_role(server: Server, pod: Pod, *, has_prefill: bool) -> None:
    """llm-d labels a pod `decode` even when it does its own prefill, so that label alone is not enough."""
    label, launch = pod.metadata("labels", "llm-d.ai/role"), server.launch
    launch.role = launch.role or pod.role
    if launch.role is None and label == "prefill":
        launch.role = "prefill"
    elif launch.role is None and label == "decode" and (launch.transfers_kv or has_prefill):
        launch.role = "decode"


def _decide(outcome: Outcome, found: list[Server], options: Options) -> None:
    pod = outcome.pod
    serving = [server for server in found if not server.launch.no_metrics]
    variables = sidecar.variables(serving)
    if url := pod.metadata("annotations", URL_ANNOTATION):
        variables["KVGAUGE_ENGINE_URL"] = url
    if pod.certificate and any(server.launch.tls for server in serving):
        variables[_CA_FILE] = pod.certificate["mountPath"]
    outcome.variables = {name: value for name, value in {**variables, **options.variables}.items() if value}

    containers = [*maps_at(pod.parent, pod.key, "initContainers"), *pod.containers]
    if existing := next((each for each in containers if text_at(each, "name") == sidecar.NAME), None):
        _update(outcome, existing, options.image)
    elif reason := _reason_to_skip(outcome, found, containers):
        outcome.detail = reason
    else:
        outcome.verdict = "injected"
        outcome.detail = " and ".join(dict.fromkeys(server.engine for server in serving)) or "the engine"
        pod.notes += dict.fromkeys(_notes(outcome, serving))


def _reason_to_skip(outcome: Outcome, found: list[Server], containers: list[Any]) -> str | None:
    pod = outcome.pod
    hint = f"to inject it anyway, add the annotation `{URL_ANNOTATION}: http://127.0.0.1:PORT`"
    if pod.metadata("labels", "kvgauge") == "disabled":
        return "it has the label `kvgauge: disabled`"
    if pod.skipped or not isinstance(pod.parent, dict):
        return pod.skipped or "it has no pod template"
    if "KVGAUGE_ENGINE_URL" not in outcome.variables:
        if not found:
            return "no container starts an engine that kvgauge knows"
        return f"{found[0].launch.no_metrics or 'its port is set when the pod starts'}; {hint}"
    ports = [port for container in containers for port in maps_at(container, "ports")]
    if any(port.get("containerPort") == str(sidecar.PORT) or port.get("name") == sidecar.NAME for port in ports):
        return f"another container has port {sidecar.PORT}, or a port named {sidecar.NAME}"
    try:
        check(outcome.variables)
    except UserError as error:
        return f"the sidecar would not start with {error}"
    return None


def _notes(outcome: Outcome, serving: list[Server]) -> Iterator[str]:
    pod = outcome.pod
    for server in serving:
        yield from server.launch.notes
        if server.launch.api_key and "KVGAUGE_TOKEN" not in outcome.variables:
            yield "its API key was not copied, because it does not come from one Secret; set KVGAUGE_TOKEN if needed"
        if server.launch.tls and not pod.certificate:
            yield "it serves HTTPS: mount the certificate's authority in the sidecar, and name it in KVGAUGE_CA_FILE"
    if text_at(pod.parent, pod.key, "hostNetwork") == "true":
        yield f"it uses the node's network, so port {sidecar.PORT} is open on the node, and fits one such pod"
    if pod.leaderless_group:
        yield "its workerTemplate was copied to a new leaderTemplate, so that only the leader has the sidecar"
    if outcome.document.has_aliases:
        yield "its YAML aliases were written out in full, and its comments dropped"


def _update(outcome: Outcome, existing: Any, image: str) -> None:
    """A sidecar may have been edited by hand, so only its image and its copy of the slot limit are kept current."""
    present = {text_at(entry, "name"): entry.get("value") for entry in maps_at(existing, "env")}
    wanted = {"image": (existing.get("image"), image), _SLOTS: (present.get(_SLOTS), outcome.variables.get(_SLOTS))}
    stale = {name: (old, new) for name, (old, new) in wanted.items() if isinstance(old, Text) and new and old != new}
    outcome.verdict, outcome.detail = "unchanged", "it already has the sidecar"
    if stale and not outcome.pod.skipped:
        outcome.verdict, outcome.updates = "updated", list(stale.values())
        outcome.detail = ", ".join(f"{name} is now {new}" for name, (_, new) in stale.items())
    outcome.pod.notes = [
        f"a new sidecar would have {name}={value}"
        for name, value in outcome.variables.items()
        if isinstance(value, str) and present.get(name) != value and name not in stale
    ]
    if _SLOTS in present and _SLOTS not in outcome.variables:
        outcome.pod.notes.append(f"check its {_SLOTS}: the engine's command line gives no slot limit")


def _add(manifests: Manifests, outcome: Outcome, options: Options) -> None:
    """A native sidecar goes first, so that it answers Prometheus while an init container downloads the model."""
    pod = outcome.pod
    native = options.native and pod.has_init_containers
    container = sidecar.container(options.image, outcome.variables, native=native)
    if pod.certificate and _CA_FILE in outcome.variables:
        container["volumeMounts"] = [pod.certificate]
    key = "initContainers" if native else "containers"
    if isinstance(spec := at(pod.parent, pod.key), dict):
        manifests.add_item(spec, key, container, first=native)  # type: ignore[arg-type]
    else:  # KServe fills in a template that is left out, but its schema requires `containers`
        template: dict[str, list[Any]] = {"containers": [{"name": "main"}]}
        template.setdefault(key, []).append(container)
        manifests.put(pod.parent, pod.key, template)
