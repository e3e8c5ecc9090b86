"""The second half of `pillion demo`: one conversation asks, and another wakes and answers."""

from __future__ import annotations

import asyncio
from pathlib import Path

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from pillion import Agent, UsageError
from pillion.bundled.rooms import Rooms
from pillion.events import Event, MessageEndEvent
from pillion.hub import Settings, serve
from pillion.messages import AssistantMessage, CustomMessage, ToolResultMessage
from pillion.presentation.text import clean
from pillion.rooms import Client
from pillion.rooms.framing import elements, for_people
from pillion.testing import call, scripted
from pillion.testing.model import ScriptedModel
from pillion.testing.scratch import scratch_directory
from pillion.testing.script import reply_of

PROMPT = "Ask shop/api which port it listens on, and wait up to 120 seconds for the reply."
KNOWLEDGE = "You run the shop's API, which listens on port 8080. Answer mail by replying to it."


def demo_rooms(console: Console, model: str | None = None) -> None:
    """Two agents and a real Hub, in this process and a scratch directory. `model` is real."""
    console.print("Two conversations in a room: web asks, and api wakes to answer.", style="dim")
    with scratch_directory() as scratch:
        asyncio.run(_converse(console, model, scratch))


async def _converse(console: Console, model: str | None, scratch: Path) -> None:
    question = call("tandry_send", to=["shop/api"], body="Which port do you listen on?", wait=30)
    async with (
        serve(scratch / "hub.db", Settings.model_validate({})) as hub,
        Client(hub.url, token=await hub.token("shop"), home=scratch) as client,
    ):
        code = str((await client.new_room("Shop")).code)
        api_rooms, web_rooms = Rooms(client, wakes=3), Rooms(client, wakes=3)
        api = Agent(model or scripted(call("tandry_inbox")), api_rooms, system=KNOWLEDGE)
        web = Agent(model or scripted(question, "The API listens on port 8080."), web_rooms)
        api.subscribe(lambda event: _script_reply(api, event))
        api.subscribe(lambda event: _show(console, "api", event))
        web.subscribe(lambda event: _show(console, "web", event))
        async with (
            web_rooms.joined(web, code, name="web", intro="Builds the storefront."),
            api_rooms.joined(api, code, name="api", intro="Runs the API."),
        ):
            console.print(Text(f"\nweb > {PROMPT}", "bold"))
            reply = await web.run(PROMPT)
    if reply.error_message:
        raise UsageError(f"The model failed: {reply.error_message}. Check its name and its key.")


def _script_reply(agent: Agent, event: Event) -> None:
    """A script cannot know the question's id until the inbox has shown it."""
    match event, agent.model:
        case MessageEndEvent(ToolResultMessage(tool_name="tandry_inbox") as mail), ScriptedModel():
            for id in filter(None, (about.get("message") for about, _ in elements(mail.text))):
                answer = call("tandry_send", replyTo=id, body="Port 8080.")
                assert isinstance(agent.model, ScriptedModel)
                agent.model.turns.extend([reply_of(answer), reply_of("I have answered.")])


def _show(console: Console, name: str, event: Event) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(Text.assemble((f"{name} ", "bold"), (clean(text), style)))

    match event.message if isinstance(event, MessageEndEvent) else None:
        case CustomMessage() as notice:
            say(f"wakes: {notice.text.partition('. ')[0]}.", "yellow")
        case AssistantMessage() as reply:
            if reply.text:
                say(f"says: {reply.text}")
            for each in reply.tool_calls:
                say(f"calls {each.name}", "cyan")
        case ToolResultMessage() as result:
            say(f"gets from {result.tool_name}:", "cyan")
            console.print(
                Padding(Text(clean(for_people(result.text)), "dim"), (0, 4), expand=False)
            )
