"""`make soak` keeps each long-lived process busy, with faults, and watches what it holds."""

import contextlib
import os
import statistics
import time
from pathlib import Path

import psutil
import pytest

SECONDS = float(os.environ.get("SOAK_SECONDS", 900))
# How far each may rise from the second quarter of a run to the last. The first warms caches.
ALLOWED = {"MB": 8, "descriptors": 4, "threads": 2, "processes": 1}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.soak)
            item.add_marker(pytest.mark.timeout(SECONDS + 300))


def held(pid):
    """What a process and its descendants hold now."""
    root = psutil.Process(pid)
    total = dict.fromkeys(ALLOWED, 0)
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # it has just ended
            total["processes"] += 1
            total["MB"] += process.memory_info().rss / 2**20
            total["descriptors"] += process.num_fds()
            total["threads"] += process.num_threads()
    return total


@pytest.fixture
def soak(request):
    """`for round in soak(pid): ...` counts rounds until the time is up, and then checks that the
    process tree stayed flat. Each round should end what it began. A round starts at most every
    `pace` seconds, and the wait for that blocks, so an async test does its own with `pace=0`.
    """

    def rounds(pid, pace=0.5):
        samples, start = [], time.monotonic()
        while (began := time.monotonic()) - start < SECONDS:
            yield len(samples)
            samples.append(held(pid))
            time.sleep(max(0, began + pace - time.monotonic()))
        quarter = len(samples) // 4
        assert quarter, "Too few rounds to compare. Raise SOAK_SECONDS."
        early, late = (
            {what: round(statistics.median(s[what] for s in part), 1) for what in ALLOWED}
            for part in (samples[quarter : 2 * quarter], samples[-quarter:])
        )
        print(f"\n{request.node.name}: {len(samples)} rounds, from {early} to {late}")
        assert [what for what in ALLOWED if late[what] > early[what] + ALLOWED[what]] == []

    return rounds
