"""Messages that wait for their point in a run."""

from __future__ import annotations

from pillion.agent.run import Queue
from pillion.events import Json
from pillion.hosts.native.session.state import SessionState
from pillion.messages import Message


class Queues:
    def __init__(self, state: SessionState) -> None:
        self._state = state
        self.steering, self.follow_ups = Queue(), Queue()
        self.follow_settings()
        self.next_turn: list[Message] = []
        """These follow the next prompt."""
        self.held: list[Message] = []
        """These cause no request, and wait only so as not to part a call from its result."""
        self._reported = self.texts()

    def follow_settings(self) -> None:
        self.steering.mode = self._state.settings.steering_mode
        self.follow_ups.mode = self._state.settings.follow_up_mode

    @property
    def pending(self) -> bool:
        return bool(self.steering or self.follow_ups)

    def texts(self) -> Json:
        """What people have queued."""
        named = {"steering": self.steering, "followUp": self.follow_ups}
        return {name: [m.text for m in queue if m.role == "user"] for name, queue in named.items()}

    def put(self, message: Message, deliver_as: str) -> None:
        (self.steering if deliver_as == "steer" else self.follow_ups).append(message)
        self.report()

    def clear(self) -> Json:
        """Take back the texts. Extensions' own messages stay, since nobody would resend them."""
        texts = self.texts()
        for queue in (self.steering, self.follow_ups):
            kept = [message for message in queue if message.role != "user"]
            queue.clear()
            queue.extend(kept)
        self.report()
        return texts

    def take_over(self, old: Queues) -> None:
        """After a reload, what was waiting still is."""
        self.steering.extend(old.steering)
        self.follow_ups.extend(old.follow_ups)
        self.next_turn, self._reported = old.take_next_turn(), self.texts()

    def report(self) -> None:
        if (texts := self.texts()) != self._reported:
            self._reported = texts
            self._state.report("queue_update", **texts)

    def take_next_turn(self) -> list[Message]:
        messages, self.next_turn = self.next_turn, []
        return messages

    def flush(self) -> None:
        while self.held:
            self._state.add_between_turns(self.held.pop(0))
