"""What tokens cost."""

from __future__ import annotations

from typing import NamedTuple

from pillion.messages import Cost, Usage


class Prices(NamedTuple):
    """US dollars for a million tokens."""

    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0
    tiers: tuple[tuple[int, Prices], ...] = ()
    """Prices for the whole of a request whose prompt has more than so many tokens."""

    def cost(self, usage: Usage) -> Cost:
        prompt = usage.input + usage.cache_read + usage.cache_write
        _, rate = max((tier for tier in self.tiers if prompt > tier[0]), default=(0, self))
        parts = {
            "input": usage.input * rate.input / 1e6,
            "output": usage.output * rate.output / 1e6,
            "cache_read": usage.cache_read * rate.cache_read / 1e6,
            "cache_write": usage.cache_write * rate.cache_write / 1e6,
        }
        return Cost(**parts, total=sum(parts.values()))
