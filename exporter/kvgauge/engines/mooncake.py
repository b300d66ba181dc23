"""The master of a Mooncake store. Its values cover the whole cluster."""

from kvgauge.engines.adapter import Adapter, Quirk
from kvgauge.engines.arithmetic import share
from kvgauge.page.page import Page
from kvgauge.reading import WHOLE_SERVER, Reading, Tier
from kvgauge.scrape import Facts


class Mooncake(Adapter):
    engine = "mooncake"
    poll_interval = 5.0

    @classmethod
    def recognises(cls, page: Page) -> bool:
        # The names carry no product's prefix, so it takes two.
        return "master_allocated_bytes" in page.names and "master_total_capacity_bytes" in page.names

    def read(self, page: Page, facts: Facts, quirks: set[Quirk]) -> list[Reading]:
        master = page.under("master_")
        memory = master.total("total_capacity_bytes") or None  # 0 while no client has mounted any
        evicted = master.total("evicted_key_count")
        tiers = {"host": Tier(share(master.total("allocated_bytes"), memory), None, memory, evicted)}
        if files := master.total("total_file_capacity_bytes"):
            tiers["disk"] = Tier(share(master.total("allocated_file_size_bytes"), files), None, files)
        return [Reading(role=self.settings.role or "unified", rank=WHOLE_SERVER, tiers=tiers)]
