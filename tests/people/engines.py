"""Small pages of an engine whose names are not to be trusted."""

import itertools

MARKUP = "<img src=x onerror=window.hacked=1></bdi><script>window.hacked=1</script>{{7*7}}[/red][link=x]:smile:"
ESCAPES = "\x1b]0;hacked\x07\x1b[2J\x9b31m\u202e"


def vllm_page(model="m", *, running=2, waiting=0, usage=0.3, tokens=0, rank="0"):
    values = {
        "num_requests_running": running,
        "num_requests_waiting": waiting,
        "kv_cache_usage_perc": usage,
        "prompt_tokens_total": tokens,
        "generation_tokens_total": tokens,
    }
    return "".join(f'vllm:{name}{{model_name="{model}",engine="{rank}"}} {value}\n' for name, value in values.items())


def working(model="m", ranks=("0",)):
    """A stand-in's route: an engine that makes progress at every look."""
    tokens = itertools.count(100, 100)
    return lambda _: "".join(vllm_page(model, tokens=next(tokens), rank=rank) for rank in ranks)
