"""The wake machine, against a model of a Hub, a slow link and a host that does what it likes."""

from collections import deque

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from pillion.rooms import Unread
from pillion.rooms.wake import PATIENCE, RETRY_DELAYS, WakeMachine, notice_text

BUDGET = 3


def unread(up_to, count=1, waking=None, senders=("bob/b",)):
    return Unread(unread=count, up_to=up_to, senders=list(senders), wake_up_to=waking)


class Conversation(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.machine, self.now = WakeMachine(BUDGET), 0.0
        self.mail = {}  # by seq, whether it may wake
        self.frames = deque()
        self.handed = self.saved = 0
        self.running = self.asked = False
        self.told = 0  # the newest mail of which a run that did not fail has been told
        self.telling = 0
        self.woken_for = None
        self.wakes = self.faults = self.heard_after_sending = 0
        self.spoke = self.lost = False

    def summary(self, after):
        seqs = [seq for seq in self.mail if seq > after]
        waking = max((seq for seq in seqs if self.mail[seq]), default=0)
        return unread(seqs[-1], len(seqs), waking) if seqs else None

    @rule(wakes=st.sampled_from([True, True, False]), prompt=st.booleans())
    def mail_is_sent(self, wakes, prompt):
        self.mail[len(self.mail) + 1] = wakes
        self.frames.append(self.summary(self.saved))
        while prompt and self.frames:
            self.a_frame_arrives()

    @precondition(lambda self: self.frames)
    @rule()
    def a_frame_arrives(self):
        self.machine.hear(self.frames.popleft())

    @rule(muted=st.sampled_from([False, False, True]), unable=st.sampled_from([None, None, "no"]))
    def the_host_changes(self, muted, unable):
        self.machine.muted, self.machine.unable = muted, unable

    @precondition(lambda self: not self.running)
    @rule(starts=st.booleans())
    def the_owner_prompts(self, starts):
        self.machine.owner_spoke()
        self.machine.engage()
        self.wakes = self.faults = self.heard_after_sending = 0
        self.running, self.spoke = starts, False

    @rule(seconds=st.sampled_from([0, 1, 10]), starts=st.sampled_from([True, True, False]))
    def time_passes(self, seconds, starts):
        self.now += seconds
        if news := self.machine.poll(self.now, idle=not self.running):
            assert not (self.running or self.machine.muted or self.machine.unable)
            assert any(self.mail[seq] for seq in range(self.handed + 1, news.up_to + 1))
            assert (news.wake_up_to, self.handed) != self.woken_for, "woken twice for one mail"
            self.wakes, self.spoke = self.wakes + 1, False
            if starts:
                self.machine.engage()
                self.running, self.telling = True, news.up_to
                self.woken_for = news.wake_up_to, self.handed
            else:  # the host dropped the notice, and says nothing
                self.faults += 1

    @precondition(lambda self: self.running)
    @rule(sends=st.booleans())
    def a_tool_ends(self, sends):
        if sends:
            self.machine.sent()
            self.spoke = True
        if news := self.machine.notice():
            assert news.up_to > self.handed and self.machine.notice() is None
            self.heard_after_sending += self.spoke
            self.telling, self.spoke = max(self.telling, news.up_to), False

    @precondition(lambda self: self.running)
    @rule(count=st.integers(1, 3), overtaken=st.booleans())
    def the_inbox_is_read(self, count, overtaken):
        asked_at, self.handed = self.machine.unread, min(self.handed + count, len(self.mail))
        remaining = self.summary(self.handed)
        if overtaken:
            self.mail_is_sent(wakes=True, prompt=True)
        self.machine.hand_over(self.handed, remaining, asked_at)

    @precondition(lambda self: self.running)
    @rule(saves=st.sampled_from([True, True, False]))
    def a_turn_ends(self, saves):
        if not saves and self.handed > self.saved:
            self.machine.take_back(self.saved, "not saved")
            self.handed, self.lost = self.saved, True
        self.saved = self.handed

    @precondition(lambda self: self.running)
    @rule(outcome=st.sampled_from(["done", "done", "error", "stopped"]))
    def the_run_settles(self, outcome):
        self.a_turn_ends(saves=True)
        error = "failed" if outcome == "error" else None
        self.machine.settle(self.now, error, stopped=outcome == "stopped")
        if outcome != "stopped" and (error or self.lost):
            self.faults, self.woken_for = self.faults + 1, None
        else:
            self.told = max(self.told, self.telling)
        self.running, self.lost, self.telling = False, False, 0

    @rule()
    def left_alone_it_is_never_deaf_while_online(self):
        while self.frames:
            self.a_frame_arrives()
        for _ in range(5):
            if self.running:
                self.the_run_settles("done")
            if self.machine.waiting:  # as a host does, it polls only then
                self.time_passes(max(PATIENCE, *RETRY_DELAYS), starts=True)
        if self.machine.reason is None:
            start = max(self.told, self.handed)
            assert not [seq for seq, wakes in self.mail.items() if wakes and seq > start]

    @invariant()
    def what_happens_without_the_owner_is_bounded(self):
        assert self.wakes <= BUDGET + self.faults + 1 and self.machine.spent <= BUDGET
        assert self.wakes <= (BUDGET + 1) * (len(RETRY_DELAYS) + 1)
        assert self.heard_after_sending <= BUDGET
        assert self.faults or self.machine.spent == self.wakes

    @invariant()
    def it_knows_of_the_mail_that_the_conversation_lacks(self):
        if not self.frames:
            assert (self.machine.unread is not None) == (len(self.mail) > self.handed)

    @invariant()
    def a_spent_budget_is_shown(self):
        assert self.machine.spent < BUDGET or self.machine.reason


TestConversation = Conversation.TestCase
TestConversation.settings = settings(
    derandomize=True, database=None, deadline=None, max_examples=100, stateful_step_count=60
)


def test_a_wake_that_the_host_never_confirms_is_tried_four_times_and_new_mail_tries_again():
    machine = WakeMachine()
    machine.hear(unread(1))
    assert [now for now in range(100) if machine.poll(now, idle=True)] == [0, 7, 16, 31]
    assert (machine.reason, machine.spent) == ("Its last wakes failed.", 1)
    machine.hear(unread(2, 2))
    assert machine.poll(100, idle=True)
    machine.settle(101)
    assert machine.reason is None


def test_a_prompt_that_overtakes_a_dropped_wake_is_told_of_the_mail():
    machine = WakeMachine()
    machine.hear(unread(1))
    assert machine.poll(0, idle=True)
    machine.owner_spoke()
    machine.engage()
    assert machine.notice()


def test_the_twenty_first_wake_waits_for_the_owner():
    machine, woken = WakeMachine(), []
    for seq in range(1, 30):
        machine.hear(unread(seq))
        woken += [seq] * bool(machine.poll(0, idle=True))
        machine.settle(0)
    assert woken == list(range(1, 21)) and "paused after 20" in machine.reason
    machine.reset()  # as leaving and joining again does
    machine.hear(unread(1))
    assert not machine.poll(0, idle=True)
    machine.owner_spoke()
    assert machine.poll(0, idle=True)


def test_an_empty_inbox_clears_mail_that_was_deleted():
    machine = WakeMachine()
    machine.hear(unread(5))
    machine.hand_over(0, None, machine.unread)
    assert machine.unread is None and not machine.poll(0, idle=True)


def test_a_notice_names_at_most_five_senders():
    text = notice_text(unread(9, 9, senders=[f"bob/b{n}" for n in range(9)]))
    assert text.count("bob/") == 5 and text.startswith("9 unread")
