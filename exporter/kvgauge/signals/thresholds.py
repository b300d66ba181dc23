"""Every threshold of the signals, with its reason. docs/method.md says how they are used."""

# Saturation
TOLERATED_DELAY = 1.5  # seconds in a queue that people notice, and that a burst which drains at once stays under
TOLERATED_PREFILLS = 4  # any busy engine makes a request wait for a few other prompts
RELEASE = 0.5  # of the tolerated delay: once on, the alarm holds down to here, so that it does not flap
HOLD = 5.0  # seconds for which an alarm or its cause outlasts its evidence, for the same reason
STALE_GAUGE = 30.0  # seconds after which a gauge that was never refreshed proves no queue
HANDFUL = 4  # requests; with no rate known, a queue no longer than this may be gone in a moment
BUSY = 0.8  # below this load and with no queue, a slow first token is a long prompt or a slow download
GIVING_UP = 0.1  # share of requests abandoned; a few clients always press stop

# Cause
POOL_IN_USE = 0.5  # below this usage the pool is not what keeps requests out
ROOM_FOR_REQUESTS = 1.25  # the next request may be larger than the mean one

# Stall
STALL = 10.0  # seconds without a token; no step of a working engine takes this long, but for a long prompt's
LONG_PROMPT_MARGIN = 4.0  # attention makes a long prompt dearer per token than those that the cost was fitted on
UNTIMED_PROMPT = (
    60.0  # seconds that a prompt may take where nothing tells the cost: the first one also compiles kernels
)
CACHED_PAGE = 35.0  # seconds for which a proxy may hold a page, so that nothing at all moves on it

# Faults that delay nobody yet
LEAK_SHARE = 0.25  # of the pool; a stale gauge can show the last request's blocks
LEAK_SECONDS = 120.0  # longer than any gauge lingers or any connector holds blocks to save them
DRAFT_COLLAPSE = 1 / 3  # of the usual acceptance; a change of subject moves it far less

# Headroom
FILL_TREND = 30.0  # seconds over which the pool's filling is measured
CLEAR_TREND = 0.8  # correlation of usage with time; below it, usage only wavers
FARTHEST = 3600.0  # half a minute says nothing about the next hour
