"""Finds an engine's page without harm to it.

A GET of /metrics wakes a sleeping llama.cpp, and takes TensorRT-LLM's statistics from their other readers.
So paths that are harmless on every engine rule those two out first.
"""

from typing import Any, NamedTuple

import httpx

from kvgauge import limits
from kvgauge.engines import recognise
from kvgauge.engines.adapter import Adapter, dig
from kvgauge.engines.dynamo import Dynamo
from kvgauge.engines.llamacpp import PROPS, LlamaCpp
from kvgauge.engines.tensorrt.serve import TrtllmServe
from kvgauge.engines.tgi import INFO, Tgi
from kvgauge.engines.unknown import is_blank, is_statistics
from kvgauge.errors import PageError
from kvgauge.page.page import Page
from kvgauge.page.parser import Parser
from kvgauge.scrape import Facts
from kvgauge.settings import Settings
from kvgauge.sources import refusals
from kvgauge.sources.client import Answer, Client, FetchError
from kvgauge.sources.effort import aside_if_large
from kvgauge.sources.site import Site, json_of

_TRTLLM_PAGE, _NIM_PAGE = "/prometheus/metrics", "/v1/metrics"


class Found(NamedTuple):
    adapter: type[Adapter]
    url: httpx.URL
    text: str
    side_paths: tuple[str, ...] = ()
    props: Any = None  # llama.cpp's, which tell whether it sleeps


class Discovery:
    def __init__(self, client: Client, site: Site, settings: Settings) -> None:
        self._client, self._site, self._settings = client, site, settings
        self._statistics_at: httpx.URL | None = None  # found the hard way, and not read again
        self._has_found = False

    def begin_again(self) -> None:
        """The process is gone, so nothing holds of it."""
        self._statistics_at, self._has_found = None, False

    async def find(self) -> Found:
        """The engine and its page, or a FetchError that says what to do."""
        site = self._site
        if site.page is not None:
            answer = await self.read(site.page)
            found = await self._identify(answer, trtllm=site.page.path.rstrip("/").endswith(_TRTLLM_PAGE))
        else:
            found = await self._llama_cpp() or await self._trtllm() or await self._any_other()
        self._has_found = True
        return found

    async def read(self, url: httpx.URL) -> Answer:
        if url == self._statistics_at:
            raise refusals.no_page("tensorrt_llm")
        answer = await self._client.get(url)
        if answer.status != 200:
            raise refusals.refusal(answer, has_credentials=self._client.has_credentials)
        if not self._has_found and is_statistics(answer.text):  # where a page has been, this is only a bad one
            self._statistics_at = url
        return answer

    async def unless_asleep(self, url: httpx.URL) -> Found:
        """llama.cpp's page, if its properties say that it is awake."""
        answer = await self.read(url.copy_with(path=self._site.path(PROPS)))
        if not _is_llama_cpp(props := json_of(answer)):
            raise FetchError("bad_page", "llama.cpp no longer tells whether it sleeps", answer.status)
        return await self._beside_props(url, props)

    async def _llama_cpp(self) -> Found | None:
        site = self._site
        answer = await site.probe(PROPS, limits.SIDE_BYTES)
        if answer and answer.status not in (200, 404) and answer.headers.get("Server") == "llama.cpp":
            raise refusals.refusal(answer, has_credentials=self._client.has_credentials)
        props = json_of(answer)
        if dig(props, "role", kind=str) == "router":
            return await self.unless_asleep(await self._only_child())
        return await self._beside_props(site.url("/metrics"), props) if _is_llama_cpp(props) else None

    async def _beside_props(self, url: httpx.URL, props: Any) -> Found:
        text = "" if dig(props, "is_sleeping", kind=bool) else (await self.read(url)).text
        return Found(LlamaCpp, url, text, props=props)

    async def _only_child(self) -> httpx.URL:
        models = await self._site.side("/models")
        name = dig(models, "data", 0, "id", kind=str)
        if name is None or len(models["data"]) > 1:
            problem = "this is a llama.cpp router; give one URL for each model, ending in /metrics?model=NAME"
            raise FetchError("http_error", problem, 400)
        return self._site.url("/metrics").copy_merge_params({"model": name, "autoload": "false"})

    async def _trtllm(self) -> Found | None:
        answer = await self._site.probe(_TRTLLM_PAGE)
        if answer and answer.status == 200:
            try:
                return await self._identify(answer, trtllm=True)
            except FetchError:
                pass  # some servers answer on every path
        if await self._owner() != "tensorrt_llm":
            return None
        if answer and answer.status not in (200, 404):
            raise refusals.refusal(answer, has_credentials=self._client.has_credentials)
        raise refusals.no_page("tensorrt_llm")

    async def _any_other(self) -> Found:
        try:
            return await self._identify(await self.read(self._site.url("/metrics")))
        except FetchError as error:
            if error.status not in (200, 404) or self._statistics_at:
                raise
            nim = await self._site.probe(_NIM_PAGE)
            if nim and nim.status == 200:
                return await self._identify(nim)
            if error.status == 404:
                raise refusals.no_page(await self._owner()) from None
            raise

    async def _identify(self, answer: Answer, *, trtllm: bool = False) -> Found:
        """A page can be blank until the first request, and then only a side endpoint tells whose it is."""
        facts = Facts()
        if is_blank(answer.text):
            if trtllm and dig(await self._site.side("/version"), "version", kind=str):
                facts = Facts(engine=TrtllmServe.engine)
            else:
                facts = Tgi.facts({INFO: await self._site.side(INFO)})
        return await aside_if_large(answer.text, lambda: self._recognise(answer, facts))

    def _recognise(self, answer: Answer, facts: Facts) -> Found:
        try:
            page = Page(answer.text, Parser(self._settings.metric_names))
            adapter = recognise(page, facts)
        except PageError as error:
            raise FetchError("bad_page", str(error), answer.status) from None
        # A Dynamo worker passes on its engine's series, but not its engine's endpoints.
        return Found(adapter, answer.url, answer.text, () if Dynamo.recognises(page) else adapter.side_paths)

    async def _owner(self) -> str | None:
        owner: str | None = dig(await self._site.side("/v1/models"), "data", 0, "owned_by", kind=str)
        return owner


def _is_llama_cpp(props: Any) -> bool:
    return isinstance(props, dict) and not props.keys().isdisjoint(("total_slots", "is_sleeping"))
