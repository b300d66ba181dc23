"""One replica in detail. It reads kvgauge's own series, so it is as fresh as the last scrape and needs no rules."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.generator.page import page
from grafana.generator.panels import Column, Line, graph, listing, number, timeline
from grafana.generator.scales import (
    LOAD,
    QUALITY,
    REQUEST_RATE,
    REQUESTS,
    SECONDS,
    SHARE,
    TEAL,
    TEXT,
    TOKEN_RATE,
    TOKENS,
)
from grafana.generator.selection import ENGINE, REPLICA, with_replica_name
from grafana.generator.states import BOTTLENECK, STATE, bottleneck, replica_state

RANK_NAME = "{{target}} rank {{rank}}"
ENGINE_UP = f"kvgauge_engine_up{{{ENGINE}}}"
UNREADABLE = f'kvgauge_engine_outage{{{ENGINE}, reason!="down"}}'
PRESENT_STATE = replica_state(REPLICA, "instance", {"unreadable": UNREADABLE, "down": f"{ENGINE_UP} == 0"})


def build() -> Dashboard:
    purpose = "One replica: its pool, its queue, its bottleneck, and how far its numbers can be trusted."
    rows = _identity(), _present(), _history(), _pressure(), _queue(), _work(), _faults() + _trust()
    return page("replica", "Replica", purpose, *rows, one_replica=True)


def _series(name: str, matcher: str = "") -> str:
    return f"kvgauge_{name}{{{', '.join(filter(None, [REPLICA, matcher]))}}}"


def _rate(name: str) -> str:
    return f"rate({_series(name)}[$__rate_interval])"


def _by_rank(name: str) -> Line:
    return Line(RANK_NAME, f"max by (target, rank) ({_series(name)})")


def _quantiles(histogram: str) -> list[Line]:
    # Per target, because one sidecar may read engines with different buckets. ">= 0" drops the NaN of an idle one.
    buckets = f"sum by (target, le) ({_rate(f'{histogram}_bucket')})"
    return [
        Line(f"p{percent}", f"max(histogram_quantile({percent / 100}, {buckets}) >= 0)", colour)
        for percent, colour in {50: "blue", 95: "purple"}.items()
    ]


def _identity() -> list:
    return [
        number(
            "Replica",
            "The replica that this page shows. Choose another with Pod, Instance or Host.",
            TEXT,
            f"group by (replica) ({with_replica_name(ENGINE_UP)})",
            name="{{replica}}",
        ),
        number(
            "Model",
            "What the engine serves, and its role if that is prefill or decode. Some engines name no model.",
            TEXT,
            f'group by (model, role) (kvgauge_pod_saturation_ratio{{{REPLICA}, model!=""}})',
            name="{{model}} {{role}}",
        ),
        number(
            "Engine",
            "The engine that kvgauge recognised, and its version if it reports one.",
            TEXT,
            f"group by (engine, version) (kvgauge_engine_info{{{ENGINE}}})",
            name="{{engine}} {{version}}",
        ),
    ]


def _present() -> list:
    return [
        number("State", "The worst state of any rank. Down includes still loading.", STATE, f"max({PRESENT_STATE})"),
        number(
            "Bottleneck",
            "Why the replica is saturated. Bottleneck over time, below, explains each cause.",
            BOTTLENECK,
            bottleneck("kvgauge_bottleneck", REPLICA, "instance"),
        ),
        number(
            "Load",
            "Demand over what this replica can sustain. At 200% it would take two.",
            LOAD,
            f"max({_series('pod_saturation_ratio')})",
        ),
        number(
            "Queue delay",
            "How long a request that arrives now would wait on the slowest rank.",
            SECONDS,
            f"max({_series('queue_delay_seconds')})",
        ),
        number(
            "KV headroom",
            "Share of the tightest pool that new requests could take. Low headroom with no queue is healthy.",
            SHARE,
            f"min({_series('headroom_ratio')})",
        ),
        number(
            "Prefix hit rate",
            "Share of recent prompt tokens served from a cache. With no traffic there is no data.",
            SHARE,
            f"sum({_rate('prefix_hit_tokens_total')}) / (sum({_rate('prefix_query_tokens_total')}) > 0)",
        ),
    ]


def _history() -> list:
    return [
        timeline(
            "State over time",
            "When the replica was saturated, stalled, asleep or down. No data means that kvgauge was not scraped.",
            STATE,
            Line("state", f"max({PRESENT_STATE})"),
        ),
        timeline(
            "Bottleneck over time",
            "The cause kv is a full KV pool, prefill is prompt processing, slots the limit on running requests, "
            "adapters the limit on LoRA adapters, decode tokens slower than the ITL objective, and stall no progress "
            "or the backlog that a stall left.",
            BOTTLENECK,
            Line("cause", bottleneck("kvgauge_bottleneck", REPLICA, "instance")),
        ),
    ]


def _pressure() -> list:
    used, evictable, free = (_series("kv_tokens", f'state="{state}"') for state in ("used", "evictable", "free"))
    headroom = _series("headroom_tokens")
    split = f"{free} and ignoring (state) {evictable}"
    return [
        graph(
            "Load by rank",
            "Demand over what each data-parallel rank can sustain. Above the red line, its queue grows.",
            LOAD,
            _by_rank("saturation_ratio"),
            limit=1,
        ),
        graph(
            "KV pool",
            "Running requests hold the used part, and new ones can take the rest. An engine that does not separate "
            "evictable from free, such as vLLM, shows the two as one.",
            TOKENS,
            Line("used", f"sum({used} or ignoring (state) ({_series('kv_capacity_tokens')} - {headroom}))", "orange"),
            Line("evictable", f"sum({evictable} and ignoring (state) {free})", "blue"),
            Line("free", f"sum({split})", "green"),
            Line("evictable or free", f"sum({headroom} unless ignoring (state) ({split}))", TEAL),
            stacked=True,
        ),
        graph(
            "KV headroom by rank",
            "Share of each rank's pool that new requests could take. It is there even when the pool's size is unknown.",
            SHARE,
            _by_rank("headroom_ratio"),
        ),
    ]


def _queue() -> list:
    return [
        graph(
            "Requests",
            "If waiting never returns to zero, the replica is not keeping up. Blocked requests wait for something "
            "else, such as a decode worker or a KV transfer, and are not this replica's load.",
            REQUESTS,
            Line("running", f"sum({_series('requests_running')})", "blue"),
            Line("waiting", f"sum({_series('requests_waiting')})", "orange"),
            Line("blocked: {{reason}}", f"sum by (reason) ({_series('requests_blocked')})"),
        ).decimals(0),
        graph(
            "Queue delay by rank",
            "How long a request that arrives now would wait. It rises before TTFT does.",
            SECONDS,
            _by_rank("queue_delay_seconds"),
        ),
        graph(
            "Time to first token (TTFT)",
            "From arrival to the first token, queueing included. A request counts only once it gets through.",
            SECONDS,
            *_quantiles("time_to_first_token_seconds"),
        ),
    ]


def _work() -> list:
    return [
        graph(
            "Tokens",
            "Work done. Prompt tokens include those served from a cache.",
            TOKEN_RATE,
            Line("prompt", f"sum({_rate('prompt_tokens_total')})", "blue"),
            Line("output", f"sum({_rate('generation_tokens_total')})", "purple"),
        ),
        graph(
            "Preempted, refused and abandoned",
            "Requests pushed out for lack of KV memory, turned away, or given up by their clients. A line is missing "
            "if the engine has no count.",
            REQUEST_RATE,
            Line("preempted", f"sum({_rate('preemptions_total')})", "orange"),
            Line("refused", f"sum({_rate('requests_rejected_total')})", "red"),
            Line("abandoned", f"sum({_series('abandoned_requests_per_second')})", "purple"),
        ),
        graph(
            "Inter-token latency (ITL)",
            "The time between two tokens of an answer. It rises with the batch, and when long prompts cut in.",
            SECONDS,
            *_quantiles("inter_token_latency_seconds"),
        ).axis_soft_max(0.01),
    ]


def _faults() -> list:
    return [
        graph(
            "Draft acceptance and leaked KV blocks",
            "With speculative decoding, the share of draft tokens accepted: if it collapses, answers slow down. Leaked "
            "is the share of the pool that stays held with no request running.",
            SHARE,
            Line("drafts accepted", f"min({_series('draft_acceptance_ratio')})", "blue"),
            Line("leaked", f"max({_series('kv_leaked_ratio')})", "red"),
        )
    ]


def _trust() -> list:
    no_quirk = f'label_replace({ENGINE_UP} == 1, "quirk", "none", "", "")'
    return [
        listing(
            "Signals",
            "How far each signal can be trusted on this engine. Panels that need an absent one show no data.",
            "target, signal, quality",
            f"kvgauge_signal_quality{{{ENGINE}}}",
            Column("signal"),
            Column("quality", QUALITY),
            Column("target"),
        ).height(8),
        listing(
            "Quirks",
            "Faults in the engine's metrics that kvgauge repairs or leaves out. `kvgauge inspect` explains each.",
            "target, quirk",
            f"kvgauge_quirk_active{{{ENGINE}}} or ignoring (quirk) {no_quirk}",
            Column("quirk"),
            Column("target"),
        ).height(8),
    ]
