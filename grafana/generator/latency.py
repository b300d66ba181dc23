"""The fleet dashboard's rows on latency and its objectives (SLOs)."""

from grafana.generator.panels import Column, Line, graph, listing
from grafana.generator.scales import BURN, GREY, SECONDS, SHARE, TIMES, Scale
from grafana.generator.selection import MODEL_LABELS, MODEL_NAME, MODELS, of_models

SLO_NAME = MODEL_NAME + " {{slo}}"
SLO_STATE = Scale("none", words={0: ("met", "green"), 1: ("missed", "orange"), 2: ("out of reach", "red")}, filled=True)
ATTAINMENT = of_models("slo_attainment:ratio_rate2m")


def rows() -> list[list]:
    return [_latency(), _budget(), [_objectives()]]


def _objective(slo: str) -> Line:
    return Line(f"{MODEL_NAME} SLO", of_models("slo_objective_seconds:max", f'slo="{slo}"'), GREY, dashed=True)


def _latency() -> list:
    first_token = f"max without (engine, version) (model_engine:kvgauge_time_to_first_token_seconds:p90{{{MODELS}}})"
    return [
        graph(
            "Time to first token (TTFT), p90",
            "Interpolated within the engine's histogram buckets. A dashed line is the --slo-ttft objective.",
            SECONDS,
            Line(MODEL_NAME, first_token),
            _objective("ttft"),
        ),
        graph(
            "Inter-token latency (ITL), mean",
            "The mean time between two tokens of an answer. A dashed line is the --slo-itl objective.",
            SECONDS,
            Line(MODEL_NAME, of_models("inter_token_latency_seconds:mean2m")),
            _objective("itl"),
        ).axis_soft_max(0.01),
        graph(
            "Decode slowdown of the worst replica",
            "ITL now, over the ITL of a request that runs alone. It rises with the batch, long before a queue forms.",
            TIMES,
            Line(MODEL_NAME, of_models("decode_slowdown:max")),
        ),
    ]


def _budget() -> list:
    return [
        graph(
            "SLO attainment",
            "Share of first tokens (ttft) or gaps between tokens (itl) that were surely within the objective. With "
            "coarse buckets the true share is higher. TTFT aims at 90%. The ITL objective is for the mean, so "
            "some slower gaps are normal.",
            SHARE,
            Line(SLO_NAME, ATTAINMENT),
        ),
        graph(
            "Error budget burn rate, 5 minutes",
            "At 1x, 10% of the traffic misses the objective, which is all that it allows. At 10x, all of it does.",
            BURN,
            Line(SLO_NAME, of_models("slo_burn:ratio_rate5m")),
            limit=1,
        ),
    ]


def _objectives():
    objective = of_models("slo_objective_seconds:max")
    state = f"2 * (kvgauge_slo_out_of_reach{{{MODELS}}} == 1) or {of_models('slo_burn:ratio_rate5m')} > bool 1"
    return listing(
        "SLOs",
        "The engine's histogram buckets only show that attainment lies between two figures. They are equal where the "
        "objective is a bucket bound. Out of reach means that even a request that runs alone misses the objective.",
        f"{MODEL_LABELS}, slo",
        objective,
        Column("model", width=240),
        Column("role"),
        Column("namespace"),
        Column("cluster"),
        Column("slo"),
        Column("State", SLO_STATE, state),
        Column("Objective", SECONDS, objective),
        Column("Met by at least", SHARE, ATTAINMENT),
        Column("At most", SHARE, of_models("slo_attainment_at_most:ratio_rate2m")),
        Column("Burn, 1 h", BURN, of_models("slo_burn:ratio_rate1h")),
        Column("Burn, 6 h", BURN, of_models("slo_burn:ratio_rate6h")),
        worst_first="State",
    ).height(6)
