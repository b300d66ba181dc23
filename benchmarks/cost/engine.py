"""A stand-in for vLLM that plays a real recording's pages, one per request. Usage: engine.py PORT [RANKS MODELS]"""

import asyncio
import re
import sys
from pathlib import Path

import uvloop
from aiohttp import web

from kvgauge.sources.recording import read_recording

RECORDING = Path(__file__).parents[2] / "tests/data/recordings/vllm-0.36.0-overload-kv/scrapes.jsonl.gz"
# The recording has no HELP lines. These have the mean length of vLLM's own.
_HELP = r"# HELP \1 " + "x" * 60 + r"\n\g<0>"


def whole_pages() -> list[str]:
    """Only the first page was saved whole, so each later one lends its values to a copy of that."""
    first, *later = (scrape.body for scrape in read_recording(RECORDING))
    lines = re.sub(r"# TYPE (\S+) .*", _HELP, first).splitlines()
    pages = []
    for body in later:
        newer = {line.rpartition(" ")[0]: line for line in body.splitlines()}
        pages.append("".join(newer.get(line.rpartition(" ")[0], line) + "\n" for line in lines))
    return pages


def multiplied(page: str, ranks: int, models: int) -> str:
    def copies(line: str) -> list[str]:
        by_rank = dict.fromkeys(line.replace('engine="0"', f'engine="{rank}"') for rank in range(ranks))
        return list(dict.fromkeys(one.replace('"tiny"', f'"tiny{n or ""}"') for one in by_rank for n in range(models)))

    return "".join(copy for line in page.splitlines(keepends=True) for copy in copies(line))


def main(port: int, ranks: int = 1, models: int = 1) -> None:
    *pages, idle = (multiplied(page, ranks, models).encode() for page in whole_pages())
    state = {"served": 0, "hanging": False, "idle": False, "bytes": len(idle)}

    async def metrics(_: web.Request) -> web.Response:
        if state["hanging"]:
            await asyncio.sleep(30)
        state["served"] += 1
        return web.Response(
            body=idle if state["idle"] else pages[state["served"] % len(pages)], content_type="text/plain"
        )

    async def control(request: web.Request) -> web.Response:
        state.update(dict.fromkeys(request.query, True))
        return web.json_response(state)

    application = web.Application()
    application.add_routes([web.get("/metrics", metrics), web.get("/control", control)])
    loop = uvloop.new_event_loop()
    web.run_app(application, host="127.0.0.1", port=port, print=None, access_log=None, loop=loop, shutdown_timeout=0.1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
