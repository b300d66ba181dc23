"""The floor: kvgauge's libraries fetch a page each second and answer scrapes, and do no other work."""

import asyncio
import ssl
import sys

sys.modules["httpx._main"] = None  # as kvgauge does

import httpx  # noqa: E402
import prometheus_client  # noqa: E402, F401
import uvloop  # noqa: E402
from aiohttp import web  # noqa: E402
from httpx_aiohttp import AiohttpTransport  # noqa: E402

ANSWER = b"x" * 12_000  # the size of kvgauge's page


async def main(engine: str, port: int) -> None:
    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=ANSWER)

    application = web.Application()
    application.router.add_get("/metrics", metrics)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    transport = AiohttpTransport(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    request = httpx.Request("GET", f"{engine}/metrics")
    while True:
        await (await transport.handle_async_request(request)).aread()
        await asyncio.sleep(1)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], int(sys.argv[2])))
