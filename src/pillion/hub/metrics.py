"""Prometheus metrics. Their labels are the Hub's own words, and never a caller's."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from aiohttp import web

if TYPE_CHECKING:
    from prometheus_client import Metric

_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics:
    """Plain counts, so that the library costs nothing until someone asks for them."""

    def __init__(self) -> None:
        self._answers: Counter[tuple[str, str]] = Counter()
        self._buckets: dict[str, list[int]] = defaultdict(lambda: [0] * (len(_BOUNDS) + 1))
        self._seconds: dict[str, float] = defaultdict(float)
        self._gauges: dict[str, tuple[str, int]] = {}

    def count(self, operation: str, code: str, seconds: float) -> None:
        self._answers[operation, code] += 1
        self._buckets[operation][bisect.bisect_left(_BOUNDS, seconds)] += 1
        self._seconds[operation] += seconds

    def page(self, **gauges: tuple[str, int]) -> web.Response:
        """The metrics, with some gauges, each as its description and its value now."""
        from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

        self._gauges, registry = gauges, CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        kind = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=generate_latest(registry), headers={"Content-Type": kind})

    def collect(self) -> Iterator[Metric]:
        from prometheus_client import core

        answers = core.CounterMetricFamily(
            "pillion_hub_operations", "Operations answered.", labels=["operation", "code"]
        )
        for labels, count in self._answers.items():
            answers.add_metric(labels, count)
        times = core.HistogramMetricFamily(
            "pillion_hub_operation_seconds", "Time to run an operation.", labels=["operation"]
        )
        for operation, counts in self._buckets.items():
            buckets = zip([*map(str, _BOUNDS), "+Inf"], itertools.accumulate(counts), strict=True)
            times.add_metric([operation], list(buckets), self._seconds[operation])
        yield from (answers, times)
        for name, (description, value) in self._gauges.items():
            yield core.GaugeMetricFamily(f"pillion_hub_{name}", description, value)
