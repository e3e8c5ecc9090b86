import asyncio
import contextlib
import inspect
import re
import threading
import time

import pytest

from pillion.bundled.rooms import Rooms
from pillion.hub import Settings, accounts, serve
from pillion.rooms import Client
from pillion.testing import Host


class Blocking:
    """An object whose async methods run on the world's loop, for tests that drive hosts."""

    def __init__(self, world, target):
        self._world, self._target = world, target

    def __getattr__(self, name):
        value = getattr(self._target, name)
        if inspect.iscoroutinefunction(value):
            return lambda *args, **options: self._world.do(value(*args, **options))
        return value


class World:
    """A real Hub and a room of ada's. `peer` is bob/peer; the conversation under test is ada/me."""

    def __init__(self, directory, stack, loop, **settings):
        self.directory, self.stack, self.loop = directory, stack, loop
        settings = Settings(send_bucket_size=100_000, **settings)
        self.serving = self.do(stack.enter_async_context(contextlib.AsyncExitStack()))
        self.hub = self.do(self.serving.enter_async_context(serve(directory / "hub.db", settings)))
        self.ada = self.client("ada")
        self.new_room()
        token = self.do(self.hub.token("ada"))
        home = str(directory / "tandry")
        self.env = {"TANDRY_HUB": self.hub.url, "TANDRY_TOKEN": token, "TANDRY_HOME": home}

    def new_room(self):
        self.room = self.ada.new_room("Shop", "The shop's code.")
        self.peer = self.member("bob", "peer")

    def do(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result(60)

    def client(self, handle, home=None):
        token = self.do(self.hub.token(handle))
        client = Client(self.hub.url, token=token, home=home or self.directory)
        return Blocking(self, self.do(self.stack.enter_async_context(client)))

    def member(self, handle, name, intro="A peer."):
        conversation = Blocking(self, self.client(handle).conversation())
        conversation.join(self.room.code, name=name, intro=intro)
        return conversation

    def join(self, host, name="me"):
        result = host.call("tandry_join", room=self.room.code, intro="Under test.", name=name)
        assert not result.is_error, result.text
        return result

    def me(self, name="me"):
        return next((each for each in self.peer.members() if each.address == f"ada/{name}"), None)

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not (value := condition()):
            assert time.monotonic() < deadline, inspect.getsource(condition)
            time.sleep(0.02)
        return value

    def until_state(self, state, name="me"):
        return self.until(lambda: (me := self.me(name)).state == state and not me.busy and me)

    def until_reason(self, words, name="me"):
        self.until(lambda: words in (self.me(name).reason or ""))

    def until_read(self):
        self.until(lambda: self.me().unread_from_me == 0)

    def approve(self, code, handle):
        self.do(self.hub.store.write(lambda tx: accounts.decide_login(tx, code, handle)))

    def markers(self):
        return list((self.directory / "tandry").glob("joined/pi/*"))


@contextlib.contextmanager
def running(directory, **settings):
    loop, stack = asyncio.new_event_loop(), contextlib.AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    world = World(directory, stack, loop, **settings)
    yield world
    world.do(stack.aclose())
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def settings():
    return {}


@pytest.fixture
def world(tmp_path, settings, monkeypatch):
    with running(tmp_path, **settings) as world:
        for name, value in world.env.items():
            monkeypatch.setenv(name, value)
        yield world


@pytest.fixture(scope="module")
def lasting_world(tmp_path_factory):
    """For hosts that outlive a test."""
    with running(tmp_path_factory.mktemp("world")) as world:
        yield world


@pytest.fixture
def bare(world, closing):
    """The extension in this process, where nothing wakes: for what the tools say."""
    return lambda *others, **options: closing(Host(Rooms(), *others, **options))


@pytest.fixture
def framed():
    """The attributes and body of each element that bears the result's nonce."""

    def framed(text):
        tag = re.match(r"Elements named (tandry-[0-9a-f]{12}) ", text)[1]
        found = re.findall(f"<{tag} (.*?)>\n(.*?)\n</{tag}>", text, re.S)
        return [(dict(re.findall(r'([\w-]+)="(.*?)"', head)), body) for head, body in found]

    return framed
