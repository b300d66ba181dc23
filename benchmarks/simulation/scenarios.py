"""The simulated runs: engines from one core to four H100s, under every load that the signals must read."""

from dataclasses import replace

from benchmarks.simulation.machines import CPU, H100_8B, H100_70B
from benchmarks.simulation.recording import Phase, Scenario, capacity
from benchmarks.simulation.workload import Shape

CHAT = Shape(1000, 250)
SHORT = Shape(200, 200)
DOCUMENT = Shape(4000, 16)
REASONING = Shape(1500, 1000, jitter=0.5)
AGENT = Shape(4000, 60, prefix=3600, prefixes=20)
HEAVY_TAILED = Shape(1500, 300, tail=1.0)

LIGHT = Phase("light", 30, 0.15)
RECOVERY = [Phase("drain"), Phase("recovered", 30, 0.15)]


def steady(*loads: float, seconds: float = 60) -> list[Phase]:
    return [LIGHT, *(Phase(f"steady-{load}x", seconds, load) for load in loads)]


def overload(load: float, seconds: float = 70) -> list[Phase]:
    return [LIGHT, Phase("overload", seconds, load), *RECOVERY]


def ramp(step_seconds: float = 12) -> list[Phase]:
    steps = [Phase(f"ramp-{tenths / 10}x", step_seconds, tenths / 10) for tenths in range(3, 14)]
    return [LIGHT, *steps, Phase("ramp-1.4x", 40, 1.4), *RECOVERY]


def bursts(clump: float) -> list[Phase]:
    return [LIGHT, Phase("bursts", 80, 0.15, arrivals="clumps", clump=clump)]


def closed(users: int) -> list[Phase]:
    return [LIGHT, Phase("high-kv", 100, arrivals="closed", users=users)]


def fixed_users(*counts: int) -> list[Phase]:
    return [LIGHT, *(Phase(f"users-{n}", 90, arrivals="closed", users=n) for n in counts), *RECOVERY]


def change(load: float, shape: Shape) -> list[Phase]:
    """The request rate stays, and the requests change."""
    return [
        LIGHT,
        Phase("before", 50, load),
        Phase("changed", 70, load, shape),
        Phase("drain"),
        Phase("back", 40, load),
    ]


def stall(*before: Phase) -> list[Phase]:
    return [LIGHT, *before, Phase("stall", 40, 0.3, frozen=True), *RECOVERY]


def h100_experiment(output: int) -> Scenario:
    """A reported experiment: 6,000-token prompts at 8 a second, with a budget of 65,000 tokens a step."""
    machine, shape = replace(H100_8B, token_budget=65_000), Shape(6000, output, jitter=0)
    return Scenario(f"8b-experiment-{output}-out", machine, shape, overload(8 / capacity(machine, shape), 90))


def sweep() -> list[Scenario]:
    few_slots, four_ranks = replace(H100_8B, slots=64), replace(H100_8B, ranks=4)
    small_cpu = replace(CPU, pool_tokens=16_384, slots=6, token_budget=256, speed=0.6)
    mild = [replace(LIGHT, load=0.3), Phase("mild", 150, 1.1, arrivals="paced"), *RECOVERY]
    # Nothing decodes during this prompt, so no token counter moves for half a minute.
    long_prompt = [LIGHT, Phase("idle", 15), Phase("long-prompt", 30, 0.1, opener=Shape(185_000, 50, jitter=0))]
    return [
        Scenario("cpu-healthy", CPU, Shape(384, 48), steady(0.4, 0.7)),
        Scenario("cpu-overload-kv", CPU, Shape(500, 200), overload(1.4)),
        Scenario("cpu-overload-prefill", small_cpu, Shape(1200, 3), overload(1.4)),
        Scenario("cpu-mild-overload-slots", small_cpu, Shape(100, 300), mild),
        Scenario("8b-healthy-quiet", H100_8B, CHAT, [replace(LIGHT, load=0.05), *steady(0.05, 0.25)[1:]]),
        Scenario("8b-healthy-chat", H100_8B, CHAT, steady(0.5, 0.7, 0.85)),
        Scenario("8b-healthy-long-outputs", H100_8B, Shape(150, 600), steady(0.5, 0.85)),
        Scenario("8b-healthy-documents", H100_8B, DOCUMENT, steady(0.4, 0.75)),
        Scenario("8b-healthy-cold-shared-prefix", H100_8B, AGENT, steady(0.4, 0.7), warm_up=0),
        Scenario("8b-healthy-heavy-tailed", H100_8B, HEAVY_TAILED, steady(0.4, 0.7)),
        Scenario("8b-healthy-high-kv", H100_8B, Shape(3000, 600), closed(110)),
        Scenario("8b-bursts", H100_8B, Shape(2000, 30), bursts(1.2)),
        Scenario("8b-bursts-few-slots", few_slots, Shape(300, 50), bursts(1.2)),
        h100_experiment(2),
        h100_experiment(200),
        Scenario("8b-overload-kv", H100_8B, REASONING, overload(1.5, 100)),
        Scenario("8b-overload-prefill", H100_8B, DOCUMENT, overload(2, 50)),
        Scenario("8b-overload-slots", few_slots, CHAT, overload(1.3)),
        Scenario("8b-overload-hundreds-running", replace(H100_8B, slots=512), SHORT, overload(1.3)),
        Scenario("8b-overload-heavy-tailed", H100_8B, HEAVY_TAILED, overload(1.4, 90)),
        Scenario("8b-ramp-kv", H100_8B, Shape(2500, 400), ramp()),
        Scenario("8b-ramp-prefill", H100_8B, DOCUMENT, ramp()),
        Scenario("8b-mix-longer-prompts", H100_8B, Shape(1000, 20), change(0.4, Shape(3500, 8))),
        Scenario("8b-mix-longer-outputs", H100_8B, Shape(2000, 100), change(0.5, Shape(2000, 700))),
        Scenario("8b-cache-thrash", H100_8B, Shape(4000, 8, 3600, 20), change(0.2, Shape(4000, 8, 3600, 2000))),
        Scenario("8b-refusals-slots", replace(few_slots, max_unfinished=200), CHAT, overload(1.6)),
        Scenario("8b-ranks-even", replace(four_ranks, slots=128), Shape(2000, 300), overload(1.3)),
        Scenario("8b-ranks-uneven", four_ranks, DOCUMENT, overload(0.65), rank_weights=(3, 1, 1, 1)),
        Scenario("8b-stall", H100_8B, CHAT, stall(Phase("moderate", 20, 0.3))),
        Scenario("8b-stall-at-zero", H100_8B, CHAT, stall(Phase("idle", 15))),
        Scenario("70b-healthy-chat", H100_70B, CHAT, steady(0.3, 0.6, 0.85, seconds=80)),
        Scenario("70b-healthy-hundreds-running", H100_70B, Shape(100, 500), steady(0.5, 0.85, seconds=90)),
        Scenario("70b-healthy-high-kv", H100_70B, Shape(8000, 800), closed(43)),
        Scenario("70b-mix-shorter-prompts", H100_70B, DOCUMENT, change(0.6, Shape(1000, 100))),
        Scenario("70b-overload-kv", H100_70B, Shape(3000, 1200, jitter=0.5), overload(1.6, 150)),
        Scenario("70b-overload-prefill-heavy-tailed", H100_70B, Shape(5000, 10, tail=0.8), overload(1.4, 90)),
        Scenario("70b-ramp-slots", replace(H100_70B, slots=128), CHAT, ramp(15)),
        Scenario("70b-refusals-prefill", replace(H100_70B, max_unfinished=60), DOCUMENT, overload(2)),
        Scenario("70b-long-prompt", H100_70B, CHAT, [*long_prompt, *RECOVERY]),
    ]


def production() -> list[Scenario]:
    """Speculative decoding, LoRA adapters, clients that give up, fixed users and conversations."""
    few_slots, large = replace(H100_8B, slots=64), replace(H100_70B, slots=128)
    drafting, drafted = replace(large, draft_tokens=3), replace(CHAT, acceptance=0.75)
    one_adapter, four_adapters = replace(large, max_loras=1), replace(large, max_loras=4)
    turns = Shape(700, 120, prefix=400, prefixes=3, tail=0.5, conversations=64)
    return [
        Scenario("drafts-healthy", drafting, drafted, steady(0.4, 0.75)),
        Scenario("drafts-overload", replace(drafting, slots=32), drafted, overload(1.4)),
        Scenario("drafts-rejected", replace(drafting, slots=32), drafted, change(0.7, CHAT)),
        Scenario("adapters-healthy", four_adapters, replace(CHAT, adapters=4), steady(0.4, 0.75)),
        Scenario("adapters-overload-slots", replace(four_adapters, slots=32), replace(CHAT, adapters=3), overload(1.4)),
        Scenario("adapters-two-for-one-slot", one_adapter, replace(CHAT, adapters=1), more_adapters(0.3, 2)),
        Scenario("adapters-twelve-for-four-slots", four_adapters, replace(CHAT, adapters=4), more_adapters(0.5, 12)),
        Scenario("give-up-slots", few_slots, replace(CHAT, patience=5), overload(2)),
        Scenario("give-up-prefill", H100_70B, replace(DOCUMENT, patience=8), overload(1.6, 90)),
        Scenario("give-up-timeout", few_slots, replace(CHAT, timeout=8), overload(2.5)),
        Scenario("users-slots", replace(large, slots=32), replace(CHAT, tail=0.6), fixed_users(24, 64, 160)),
        Scenario("users-few-slots", replace(large, slots=8), Shape(500, 200, tail=0.6), fixed_users(12, 40)),
        Scenario("turns-healthy", replace(H100_70B, slots=24), turns, steady(0.4, 0.7), warm_up=200),
        Scenario("turns-overload-slots", replace(H100_70B, slots=8), turns, overload(1.4, 90), warm_up=300),
        Scenario(
            "turns-thrash",
            replace(H100_70B, slots=24),
            turns,
            change(0.7, replace(turns, conversations=200)),
            warm_up=200,
        ),
    ]


def more_adapters(load: float, adapters: int) -> list[Phase]:
    return change(load, replace(CHAT, adapters=adapters))


def long_runs() -> list[Scenario]:
    """Runs of 20 to 35 minutes, for scrapes that are 15 to 60 s apart."""

    def day(peak: float, seconds: float) -> list[Phase]:
        calm = [Phase("light", 200, 0.15), Phase("moderate", 320, 0.45), Phase("busy", 320, 0.75)]
        return [*calm, Phase("peak", seconds, peak), Phase("drain"), Phase("recovered", 320, 0.3)]

    few_slots = replace(H100_70B, slots=48)
    ramp = [Phase(f"ramp-{tenths / 10}x", 130, tenths / 10) for tenths in range(3, 14)]
    users = [Phase(f"users-{n}", 400, arrivals="closed", users=n) for n in (36, 144)]
    frozen = [Phase("moderate", 400, 0.3), Phase("stall", 250, 0.1, frozen=True), Phase("drain")]
    light, calm = Phase("light", 200, 0.15), Phase("recovered", 400, 0.3)
    return [
        Scenario("long-healthy-chat", H100_70B, CHAT, day(0.85, 320)),
        Scenario("long-healthy-heavy-tailed", H100_70B, HEAVY_TAILED, day(0.6, 320)),
        Scenario("long-bursts", H100_70B, Shape(2000, 30), [light, replace(bursts(1.2)[1], seconds=1000)]),
        Scenario("long-overload-slots", few_slots, CHAT, day(1.3, 310)),
        Scenario("long-overload-kv", H100_70B, Shape(3000, 1200, jitter=0.5), day(1.5, 340)),
        Scenario("long-overload-prefill", H100_70B, DOCUMENT, day(1.4, 290)),
        Scenario("long-overload-brief", few_slots, CHAT, day(1.8, 50)),
        Scenario("long-give-up", few_slots, replace(CHAT, patience=10), day(1.8, 370)),
        Scenario("long-ramp", replace(H100_70B, slots=128), CHAT, [light, *ramp, Phase("drain"), calm]),
        Scenario("long-users", few_slots, replace(CHAT, tail=0.6), [light, *users, Phase("drain"), calm]),
        Scenario("long-stall", H100_70B, CHAT, [light, *frozen, calm]),
    ]


SETS = {"sweep": sweep, "production": production, "long": long_runs}
