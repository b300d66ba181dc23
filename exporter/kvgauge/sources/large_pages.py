"""Keeps one engine's large page from holding up the other engines, the scrapers and SIGTERM."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

_LARGE = 256 * 1024  # characters. For a usual page, the way to a thread and back would be much of the cost.


async def on_thread_if_large(page: str | None, work: Callable[[], Result]) -> Result:
    return await asyncio.to_thread(work) if len(page or "") > _LARGE else work()
