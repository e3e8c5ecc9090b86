import json
import random
import subprocess

import pytest

from pillion.messages import AssistantMessage, TextContent
from pillion.sessions import Session, compaction, usage

PI_CONTEXTS = """
const { SessionManager } = await import(process.argv[1]);
const contexts = process.argv.slice(2).map((p) => SessionManager.open(p).buildSessionContext());
console.log(JSON.stringify(contexts.map((context) => context.messages)));
"""


def add(session, role, content, **fields):
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return session.append("message", message={"role": role, "content": blocks, **fields})


def add_call(session, name, path, result):
    add(session, "assistant", [{"type": "toolCall", "id": "c", "name": name, "arguments": path}])
    add(session, "toolResult", result, toolCallId="c", toolName=name)


def grow(session, chance):
    earlier = chance.choice(session.branch() or [{"id": "none"}])["id"]
    match chance.randrange(12):
        case 0:
            compaction.commit(session, compaction.Summary("so far"), earlier)
        case 1 if not session.by_id.get(earlier, {}).get("systemMessage"):
            replacement = chance.choice([None, {"content": "edited"}])
            session.append("context_edit", targetId=earlier, replacement=replacement)
        case 2 if session.entries:
            session.move(chance.choice(session.entries)["id"])
            session.append("branch_summary", fromId=earlier, summary=chance.choice(["", "aside"]))
        case 3:
            session.append("custom_message", customType="note", content="noted", display=False)
        case 4:
            session.append("custom", customType="state", data=1)
        case 5:
            add(session, "system", "", sections={chance.choice("ab"): chance.choice(["x", None])})
        case _:
            add(session, chance.choice(["user", "assistant", "toolResult"]), str(chance.random()))


def test_pi_builds_the_same_context_from_any_tree(tmp_path, latest_pi_path):
    sessions = [Session.create(tmp_path, tmp_path) for _ in range(150)]
    for seed, session in enumerate(sessions):
        chance = random.Random(seed)
        for _ in range(40):
            grow(session, chance)
            session.context()  # it is kept up to date, not built again
    library = latest_pi_path.parents[1] / "@earendil-works/pi-coding-agent/dist/index.js"
    argv = ["node", "--input-type=module", "-e", PI_CONTEXTS, library, *(s.path for s in sessions)]
    theirs = json.loads(subprocess.check_output(argv))
    assert [[item.wire for item in session.context()] for session in sessions] == theirs


def test_the_branch_is_always_the_path_to_the_leaf(tmp_path):
    session, chance = Session.create(tmp_path, tmp_path), random.Random(0)
    for _ in range(100):
        grow(session, chance)
        session.branch().clear()  # the caller's own copy
        path = session.path_to(session.leaf_id)
        assert session.branch() == Session.open(session.path).branch() == path


@pytest.fixture
def session(tmp_path):
    session = Session.create(tmp_path, None)
    add(session, "system", "", sections={"preamble": "Be brief."}, toolsAdded=[{"name": "read"}])
    add(session, "user", "Tidy up.")
    add_call(session, "read", {"path": "a.py"}, "a" * 4000)
    add_call(session, "edit", {"path": "b.py"}, "b" * 4000)
    add_call(session, "read", {"path": "c.py"}, "c" * 4000)
    return session


@pytest.mark.parametrize(("keep", "kept"), [(0, 2), (500, 2), (1500, 2), (2500, 4), (3016, 6)])
def test_a_cut_never_parts_a_result_from_its_call(session, keep, kept):
    cut = compaction.find_cut(session, keep)
    assert cut.first_kept_id == session.entries[-kept]["id"]


def test_a_short_conversation_has_no_cut(session):
    assert compaction.find_cut(session, 5000) is None


async def test_a_compaction_carries_the_prompt_the_files_and_the_last_summary_forward(session):
    prompts = []

    async def ask(messages):
        prompts.append(messages[-1].text)
        return AssistantMessage(content=[TextContent(text=f"summary {len(prompts)}")])

    for room in (10_000, 500):
        cut = compaction.find_cut(session, 0)
        summary = await compaction.summarize(cut.older, ask, room, cut.previous)
        entry = compaction.commit(session, summary, cut.first_kept_id)
        add_call(session, "write", {"path": "a.py"}, "done")
    assert ["summary 1" in prompts[1], "summary 2" in prompts[2]] == [True, True]  # in two parts
    assert entry["details"] == {"readFiles": ["a.py", "c.py"], "modifiedFiles": ["b.py"]}
    system, summary, *_ = session.context()
    assert system.wire["sections"] == {"preamble": "Be brief."}
    assert system.wire["toolsAdded"] == [{"name": "read"}]
    assert summary.wire["summary"].startswith("summary 3\n\n<read-files>\na.py")


def test_the_providers_count_holds_until_the_context_is_changed(session):
    reply = add(session, "assistant", "Done.", usage={"totalTokens": 90_000})
    add(session, "user", "x" * 400)
    assert usage.context_tokens(session) == 90_100
    compaction.commit(session, compaction.Summary("short"), reply["id"])
    assert usage.context_tokens(session) < 200
