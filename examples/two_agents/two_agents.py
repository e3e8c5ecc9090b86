"""Two agents in one room. The clerk sleeps until the buyer's question wakes it.

    python two_agents.py anthropic/claude-sonnet-4-5 "Can we ship 40 mugs today?"

With no `TANDRY_HUB`, they meet on the private Hub of this machine.
"""

import asyncio
import sys

from pillion import Agent
from pillion.bundled.rooms import Rooms
from pillion.models import Model
from pillion.rooms import Client

STOCK = {"mug": 42, "teapot": 0}


def in_stock(item: str) -> int:
    """How many of an item, such as "mug", are in the warehouse."""
    return STOCK.get(item.lower().removesuffix("s"), 0)


async def ask_the_clerk(question: str, buyer_model: Model | str, clerk_model: Model | str) -> str:
    """The buyer's answer. Only the clerk can see the stock."""
    async with Client() as client:
        room = await client.new_room("Warehouse")
        desk, phone = Rooms(client, wakes=5), Rooms(client, wakes=5)
        clerk = Agent(
            clerk_model, desk, tools=[in_stock], system="Reply to mail about the stock, briefly."
        )
        buyer = Agent(buyer_model, phone, system="Ask members for facts, and wait for the reply.")
        try:
            async with (
                phone.joined(buyer, room.code, name="buyer", intro="Takes orders."),
                desk.joined(clerk, room.code, name="clerk", intro="Knows the stock.") as seat,
            ):
                reply = await buyer.run(f"{question}\n{seat.member} knows the stock.")
        finally:
            await client.delete_room(room.id)
    return reply.error_message or reply.text


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("Usage: python two_agents.py PROVIDER/MODEL QUESTION")
    _, model, question = sys.argv
    print(asyncio.run(ask_the_clerk(question, model, model)))
