"""Whether the prefix cache pays off, and how long the KV pools will last."""

from grafana_foundation_sdk.models.common import VisibilityMode
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.generator.page import page
from grafana.generator.panels import Column, Line, graph, listing, with_colours, with_zones
from grafana.generator.scales import BYTES, NEUTRAL, RATE, REQUESTS, SECONDS, SHARE, TEAL, TOKENS, Scale
from grafana.generator.selection import MODEL_LABELS, MODEL_NAME, MODELS, PODS, link, of_models, with_replica_name

PLOTTED_REPLICAS = 5

ZONES = Scale("percentunit", 0, top=1, colours={0: "orange", 0.3: "yellow", 0.7: "green"})
CONDITION = Scale("none", words={0: ("warm", NEUTRAL), 1: ("warming", "blue"), 2: ("eviction storm", "orange")})
FIRST_TOKEN = f"model_engine:kvgauge_time_to_first_token_seconds:p95{{{MODELS}}}"

# Each is a graph, and a column of the table: title, scale, query, how to read it.
SIGNALS = (
    (
        "Utilisation",
        SHARE,
        f"1 - {of_models('headroom:ratio')}",
        "Share of the KV pools that running requests hold. High is healthy as long as nothing waits.",
    ),
    (
        "Prefix lifetime",
        SECONDS,
        of_models("prefix_cache_retention_seconds:min"),
        "How long an unused prefix stays cached, on the replica where that is shortest. A conversation that returns "
        "later than this is computed again. No data while nothing is evicted.",
    ),
    (
        "Lost to eviction",
        SHARE,
        of_models("eviction:ratio"),
        "Share of prompt tokens that were computed again because their prefix had been evicted. Measured with "
        "--kv-events. Without, it is an estimate, and has no data where a low hit rate could have either cause.",
    ),
    (
        "Throughput",
        SHARE,
        of_models("throughput:ratio"),
        "Work done over the work that could have been done. A model that keeps up scores 100% at any load.",
    ),
    (
        "Recomputed",
        SHARE,
        of_models("recompute:ratio"),
        "Share of computed tokens that were computed again after a preemption. Above zero, a pool ran out.",
    ),
    (
        "Efficiency",
        SHARE,
        of_models("cache_efficiency:ratio"),
        "Share of the possible reuse that the cache served, times throughput. A healthy model scores 100%, however "
        "busy. No data if its prompts share almost nothing.",
    ),
)
HIT_RATE = of_models("prefix_hit:ratio_rate2m")
POTENTIAL = "prefix_potential_hit:ratio"


def build() -> Dashboard:
    purpose = "Whether the prefix cache pays off, whether a larger one would, and how long the KV pools will last."
    signals = [graph(title, reading, scale, Line(MODEL_NAME, expr)) for title, scale, expr, reading in SIGNALS]
    rows = _payoff(), [_models()], _hit_rates(), signals[:3], signals[3:], _exhaustion(), _tiers()
    return page("cache", "Cache and capacity", purpose, *rows)


def _hit_rates() -> list:
    return [
        graph(
            "Hit rate",
            "Share of prompt tokens served from any cache tier. Compare it with the same model earlier.",
            SHARE,
            Line(MODEL_NAME, HIT_RATE),
        ),
        graph(
            "Potential hit rate",
            "The hit rate that the same traffic would have had with 2, 4 or 8 times the KV pool, or with no limit. If "
            "the lines lie together, more cache will not help. Needs --kv-events.",
            SHARE,
            Line(MODEL_NAME + " {{cache}}", of_models(POTENTIAL), dashed=True),
            Line(MODEL_NAME + " now", f"{HIT_RATE} and ignoring (cache) {of_models(POTENTIAL)}"),
        ),
    ]


def _payoff() -> list:
    # A decode worker looks up the prompts that a prefill worker has already counted.
    prefilling = f'{MODELS}, role!="decode"'
    hits = f"model:kvgauge_prefix_hit_tokens:rate2m{{{prefilling}}}"
    queries = f"(sum(model:kvgauge_prefix_query_tokens:rate2m{{{prefilling}}}) > 0)"
    by_tier = graph(
        "Hit rate by tier, chosen models together",
        "Tiers stack up to the whole hit rate. Below 30% most prefill is recomputed, up to 70% reuse is partial, and "
        "above that it is strong. Decode workers are left out.",
        SHARE,
        Line("{{tier}}", f"sum by (tier) ({hits}) / on () group_left () {queries}"),
        Line("all tiers", f"sum({hits}) / {queries}", NEUTRAL, total=True),
        stacked=True,
    )
    with_colours(by_tier, device="blue", host="purple", external=TEAL)
    return [
        with_zones(by_tier, ZONES),
        graph(
            "Time to first token, p95",
            "If it rises as the hit rate falls, the cache is the cause. If it is high while reuse is strong, look at "
            "the queue.",
            SECONDS,
            Line(MODEL_NAME + " {{engine}} {{version}}", FIRST_TOKEN),
        ),
    ]


def _models():
    condition = (
        f"2 * (kvgauge_eviction_storm{{{MODELS}}} == 1 unless kvgauge_prefix_cache_warming{{{MODELS}}} == 1)\n"
        f"or kvgauge_prefix_cache_warming{{{MODELS}}}"
    )
    return listing(
        "Cache of each model",
        "Each model now; the graphs below explain the columns. Cache is the worst replica's condition: a warming cache "
        "explains a low hit rate. Click a model to see it alone.",
        MODEL_LABELS,
        of_models("serving:bool"),
        Column("model", link=link("Only this model", "cache", "model"), width=240),
        Column("role"),
        Column("namespace"),
        Column("cluster"),
        Column("Cache", CONDITION, condition),
        Column("Hit rate", SHARE, HIT_RATE),
        Column("With 2x pool", SHARE, of_models(POTENTIAL, 'cache="2x"')),
        Column("With no limit", SHARE, of_models(POTENTIAL, 'cache="unlimited"')),
        *(Column(title, scale, expr) for title, scale, expr, _ in SIGNALS),
        worst_first="Cache",
    )


def _lowest(metric: str) -> Line:
    """The replicas that fell lowest in the graph's time range, so that the same few are drawn throughout."""
    series = f"{metric}{{{PODS}}}"
    lowest = f"bottomk({PLOTTED_REPLICAS}, min_over_time({series}[$__range] @ end()))"
    return Line("{{replica}}", f"min by (cluster, namespace, replica) ({with_replica_name(f'{series} and {lowest}')})")


def _exhaustion() -> list:
    return [
        graph(
            "KV headroom in tokens",
            "Tokens that a model's replicas could still take. Over days, falling troughs show when to add capacity.",
            TOKENS,
            Line(MODEL_NAME, of_models("headroom_tokens:sum")),
        ),
        graph(
            f"Requests that still fit, lowest {PLOTTED_REPLICAS} replicas",
            "How many more requests of the recent size fit in a replica's tightest pool. At zero, the next one waits.",
            REQUESTS,
            _lowest("kvgauge_headroom_requests"),
        ).decimals(0),
        graph(
            f"Time until a pool is full, soonest {PLOTTED_REPLICAS} replicas",
            "At the present trend. A replica appears only while its pool is filling, so no data is usual here.",
            SECONDS,
            _lowest("kvgauge_headroom_exhaustion_seconds"),
        )
        .show_points(VisibilityMode.ALWAYS)
        .axis_soft_max(60),
    ]


def _tiers() -> list:
    labels = f"{MODEL_LABELS}, tier"
    usage, tokens, size, evictions = (
        f"kvgauge_tier_{name}{{{MODELS}}}"
        for name in ("usage_ratio", "capacity_tokens", "capacity_bytes", "evictions_total")
    )
    return [
        graph(
            "Host and external tiers, fullest of each",
            "Caches behind the KV pools, on engines that have them. Full is their normal state; a sudden drop is a "
            "restart or a flush.",
            SHARE,
            Line(MODEL_NAME + " {{tier}}", f"max by ({labels}) ({usage})"),
        ),
        listing(
            "Host and external tiers, size and evictions",
            "Summed over replicas, in the unit that each cache gives. A tier is too small if it evicts while its share "
            "of the hit rate falls. A cache server names no model.",
            labels,
            f"{usage} or {tokens} or {size} or {evictions}",
            Column("model"),
            Column("role"),
            Column("namespace"),
            Column("tier"),
            Column("Tokens", TOKENS, f"sum by ({labels}) ({tokens})"),
            Column("Bytes", BYTES, f"sum by ({labels}) ({size})"),
            Column("Evictions", RATE, f"sum by ({labels}) (rate({evictions}[$__rate_interval]))"),
        ).height(8),
    ]
