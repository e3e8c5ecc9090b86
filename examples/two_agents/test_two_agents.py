import re

import pytest
from two_agents import ask_the_clerk

from pillion.hub import serve
from pillion.rooms import Client
from pillion.testing import call, scripted


class Reacting:
    """A scripted model whose next turn depends on the last message."""

    provider = id = "reacting"

    def __init__(self, react):
        self.react, self.heard = react, []

    def stream(self, request):
        self.heard.append(request.messages[-1].text)
        return scripted(self.react(self.heard)).stream(request)


def clerk(heard):
    if "Call tandry_inbox" in heard[-1]:
        return call("tandry_inbox")
    if "mugs?" in heard[-1]:
        return call("in_stock", item="mugs")
    if heard[-1].isdecimal():
        asked = re.search(r'message="(\w+)"', heard[-2])[1]
        return call("tandry_send", replyTo=asked, body=f"We have {heard[-1]}.")
    return "Answered."


def buyer(wait):
    def react(heard):
        if len(heard) == 1:
            address = re.search(r"\w+/clerk", heard[0])[0]
            return call("tandry_send", to=[address], body="How many mugs?", wait=wait)
        return re.search(r"We have \d+|No reply", heard[-1])[0]

    return Reacting(react)


@pytest.fixture(autouse=True)
async def scratch_hub(tmp_path, monkeypatch):
    async with serve(tmp_path / "hub.db") as hub:
        monkeypatch.setenv("TANDRY_HUB", hub.url)
        monkeypatch.setenv("TANDRY_TOKEN", await hub.token("shop"))
        monkeypatch.setenv("TANDRY_HOME", str(tmp_path))
        yield


async def test_the_clerk_wakes_and_the_buyer_gets_its_answer():
    model = Reacting(clerk)
    assert await ask_the_clerk("Can we ship 40 mugs?", buyer(30), model) == "We have 42"
    assert model.heard[0].startswith("1 unread") and "mugs" not in model.heard[0]
    async with Client() as client:
        assert (await client.status()).rooms == []


async def test_the_buyer_hears_when_the_clerk_does_not_answer():
    silent = Reacting(lambda heard: "Not now.")
    assert await ask_the_clerk("Can we ship 40 mugs?", buyer(0.05), silent) == "No reply"
