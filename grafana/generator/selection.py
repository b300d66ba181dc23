"""The dashboards' variables, the label matchers that apply them, and the links that set them."""

from grafana_foundation_sdk.builders.dashboard import DatasourceVariable, QueryVariable
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.dashboard import VariableOption, VariableRefresh, VariableSort

DATASOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")

MODELS = 'namespace=~"$namespace", model=~"$model"'
PODS = f'{MODELS}, pod=~"$pod"'
# An engine's own state has no model label. Outside Kubernetes, the instance alone names a replica.
SIDECAR = 'namespace=~"$namespace", pod=~"$pod", instance="$instance"'
REPLICA = f'{SIDECAR}, model=~"$model"'

# The labels that tell one model, or one replica of it, from the next. Any of them may be missing.
MODEL_LABELS = "cluster, namespace, job, model, role"
POD_LABELS = f"{MODEL_LABELS}, pod, instance"
MODEL_NAME = "{{cluster}}/{{namespace}}/{{model}} {{role}}"
# Cut from every name: the slashes of missing labels, and the usual role after a model.
NAME_CLUTTER = r"/^\/+|(?<=[^/]) unified\b/g"

# engine_up also lists the replicas whose engine has not yet named a model.
_SIDECARS = '__name__=~"kvgauge_engine_up|kvgauge_pod_saturation_ratio"'


def _values(label: str, series: str) -> QueryVariable:
    return (
        QueryVariable(label)
        .label(label.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.NATURAL_ASC)
    )


def _filter(label: str, series: str) -> QueryVariable:
    everything = VariableOption(text="All", value="$__all")
    # ".*" also matches series without the label.
    return _values(label, series).multi(True).include_all(True).all_value(".*").current(everything)


def variables(*, one_replica: bool) -> list[DatasourceVariable | QueryVariable]:
    pod = _filter("pod", f"{{{_SIDECARS}, {MODELS}}}")
    shared = [
        DatasourceVariable("datasource").label("Data source").type("prometheus"),
        _filter("namespace", "kvgauge_engine_up"),
        _filter("model", 'kvgauge_pod_saturation_ratio{namespace=~"$namespace"}'),
    ]
    if not one_replica:
        return [*shared, pod.description("Narrows the panels that list replicas, not a model's figures.")]
    return [
        *shared,
        pod.multi(False).description("Narrows the choice of instance."),
        _values("instance", f"{{{_SIDECARS}, {PODS}}}").description("The replica that is shown."),
    ]


def link(title: str, dashboard: str, *labels: str) -> dict[str, str]:
    """From a table's row to a dashboard, with the variables of these names set to the row's labels."""
    chosen = "".join(f"&var-{label}=${{__data.fields.{label}:percentencode}}" for label in labels)
    kept = "" if "namespace" in labels else "&${namespace:queryparam}"
    url = f"/d/kvgauge-{dashboard}?${{__url_time_range}}&${{datasource:queryparam}}{kept}{chosen}"
    return {"title": title, "url": url}


def of_models(rule: str) -> str:
    return f"model:kvgauge_{rule}{{{MODELS}}}"


def of_pods(rule: str) -> str:
    return f"pod:kvgauge_{rule}{{{PODS}}}"


def with_replica_name(expr: str) -> str:
    """Adds the label `replica`: the pod where there is one, else the instance."""
    for label in ("instance", "pod"):
        expr = f'label_replace({expr}, "replica", "$1", "{label}", "(.+)")'
    return expr
