# /// script
# requires-python = ">=3.11"
# dependencies = ["tree-sitter>=0.25", "tree-sitter-bash>=0.25,<0.26"]
# ///
"""Tools for reviewing a change, and gates that ask before work is destroyed.

Run it with `pillion pi -e review_guard.py`, and keep the four other modules beside it.
"""

import asyncio
import shlex
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from git_risks import find_risk

from pillion import Block, Context, Extension, Failure, ToolCall

ext = Extension("review-guard")
ext.flag("check-types", "mypy .", description="The command that checks types")
ext.flag("check-tests", "pytest -q", description="The command that runs the tests")

# Gates

# Pi's own tools carry no hints. The shells have a gate of their own, the calls that codemode makes
# are judged one by one, and the rest only read and edit files.
SHELLS = ("bash", "powershell")
PI_TOOLS = {*SHELLS, "read", "write", "edit", "grep", "find", "ls", "codemode", "tool_search"}
# A room is entered only by a code that the owner gave, and a woken agent has nobody to ask.
ROOM_TOOLS = {"tandry_join", "tandry_send"}
BLOCKED = "review-guard-blocked"


@ext.guard(*SHELLS)
async def protect_history(call: ToolCall, ctx: Context) -> Block | None:
    command = call.input["command"]
    risk = await asyncio.to_thread(find_risk, command, ctx.cwd)
    if risk is None or await ctx.ui.confirm(f"Allow this {risk.what}?", command):
        return None
    return await block(ctx, f"this {risk.what}", risk.advice)


@ext.guard
async def approve_risky_tools(call: ToolCall, ctx: Context) -> Block | None:
    name = call.tool_name
    tool = next((tool for tool in await ctx.get_all_tools() if tool.name == name), None)
    hints = tool.annotations if tool else {}
    if (name in PI_TOOLS and not hints) or name in ROOM_TOOLS:
        return None
    if tool and tool.needs_approval:  # Pillion will ask
        return None
    # Where a hint is missing, assume the worst.
    may_harm = hints.get("destructiveHint", True) or hints.get("openWorldHint", True)
    risky = hints.get("destructiveHint") or (may_harm and not hints.get("readOnlyHint"))
    why = "It may destroy data, or reach beyond this machine."
    if not risky or await ctx.ui.confirm(f"Allow {name}?", why):
        return None
    return await block(ctx, name, "Do not try it again unless the user asks.")


async def block(ctx: Context, what: str, advice: str) -> Block:
    await ctx.append_entry(BLOCKED, what)
    await show_count(None, ctx)
    who = "The user declined" if ctx.has_ui else "Nobody is here to approve"
    return Block(f"{who} {what}. {advice}")


@ext.on("session_start")
@ext.on("session_tree")
async def show_count(event: object, ctx: Context) -> None:
    # Counted from the session, so that it is right after resuming and on each branch.
    count = len(await ctx.get_branch(BLOCKED))
    await ctx.ui.set_status("review-guard", f"review guard: {count} blocked")


# What changed

STATUSES = {"A": "added", "D": "deleted", "T": "type changed", "U": "conflicted"}


@dataclass
class Change:
    path: str
    status: str
    added: int | None = None
    removed: int | None = None


@ext.tool(effect="read")
async def review_scope(ctx: Context, base: str = "HEAD") -> list[Change]:
    """List the files that have changed, with uncommitted and untracked ones.

    Args:
        base: A branch or commit. Changes count from where the current branch left it.
    """
    diff = ["diff", "-z", "--find-renames", "--no-relative", await fork_point(ctx, base)]
    changes = {}
    fields = iter((await git(ctx, *diff, "--name-status", "--")).split("\0")[:-1])
    for status in fields:
        how = (
            f"renamed from {next(fields)}" if status[0] == "R" else STATUSES.get(status, "modified")
        )
        path = next(fields)
        changes[path] = Change(path, how)
    fields = iter((await git(ctx, *diff, "--numstat", "--")).split("\0")[:-1])
    for field in fields:
        added, removed, path = field.split("\t", 2)
        if not path:  # a rename, whose two names follow
            _, path = next(fields), next(fields)
        if added != "-" and path in changes:  # a binary file has no lines
            changes[path].added, changes[path].removed = int(added), int(removed)
    untracked = await git(ctx, "ls-files", "-z", "-o", "--exclude-standard", "--full-name", ":/")
    changes |= {path: Change(path, "untracked") for path in untracked.split("\0")[:-1]}
    return [changes[path] for path in sorted(changes)]


async def fork_point(ctx: Context, base: str) -> str:
    """Only the hash that this returns reaches `git diff`, so `base` cannot pass for an option."""
    await git(ctx, "rev-parse", "--git-dir")
    found = await ctx.exec("git", ["merge-base", "--end-of-options", base, "HEAD"])
    if found.code == 0:
        return found.stdout.strip()
    if base == "HEAD":  # nothing is committed yet: compare with the empty tree
        return (await git(ctx, "hash-object", "-t", "tree", "--stdin")).strip()
    raise Failure(
        "unknown-base",
        "The base is not a commit that shares history with this branch.",
        recovery="Name a branch from `git branch -a`, or leave base out.",
    )


async def git(ctx: Context, *args: str) -> str:
    done = await ctx.exec("git", args)
    if done.code:
        raise Failure("git-failed", done.stderr.strip().partition("\n")[0])
    return done.stdout


# Checks


@dataclass
class Check:
    name: str
    passed: bool
    exit_code: int
    output: str


@dataclass
class FailingFile:
    path: str
    failed: int
    names: list[str]


@dataclass
class FailingTests:
    files: list[FailingFile]


@ext.tool(effect="read")
async def run_checks(ctx: Context, skip_tests: bool = False) -> list[Check]:
    """Run the project's type check and tests. A failing check is a result, not an error.

    Args:
        skip_tests: Only check types.
    """
    names = ["types"] if skip_tests else ["types", "tests"]
    checks = []
    for done, name in enumerate(names):
        await ctx.progress(done, len(names), f"checking {name}")
        checks.append(await check(ctx, name))
    return checks


@ext.tool(effect="read", exposure="deferred")
async def failing_tests(ctx: Context) -> FailingTests:
    """Run pytest, and list the tests that fail in each file."""
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory, "report.xml")
        run = await check(ctx, "tests", f"--junitxml={report}", "-o", "junit_family=xunit1")
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    failed: dict[str, list[str]] = {}
    for case in cases:
        if case.find("failure") is not None or case.find("error") is not None:
            failed.setdefault(case.get("file", ""), []).append(case.get("name", ""))
    if not failed and not run.passed:  # an empty list would read as a pass
        raise Failure("tests-did-not-run", run.output, recovery="Check --check-tests.")
    return FailingTests([FailingFile(path, len(names), names) for path, names in failed.items()])


async def check(ctx: Context, name: str, *extra: str) -> Check:
    program, *args = shlex.split(str(ctx.flags[f"check-{name}"]))
    # The project's own tools come first: this file runs in an environment of its own.
    program = shutil.which(program, path=ctx.cwd / ".venv" / "bin") or program
    try:
        run = await ctx.exec(program, [*args, *extra], timeout=600)
    except FileNotFoundError:
        return Check(name, False, 127, f"{program} is not installed. Set --check-{name}.")
    output = (run.stdout + run.stderr).strip() + ("\nIt was stopped." if run.killed else "")
    return Check(name, run.code == 0, run.code, output[-4000:])


@ext.tool(effect="read")
async def review_diff(ctx: Context, base: str = "HEAD") -> dict[str, Any]:
    """Everything for a review at once: changed files, the type check and the failing tests.

    Args:
        base: A branch or commit. Changes count from where the current branch left it.
    """
    review: dict[str, Any] = {"changes": await review_scope(ctx, base)}
    steps = {"run_checks": {"skip_tests": True}, "failing_tests": {}}
    for done, (tool, arguments) in enumerate(steps.items()):
        await ctx.progress(done, len(steps), tool)
        # Through the host, and not as a function, so that every gate sees the call.
        result = await ctx.execute_tool(tool, arguments)
        review[tool] = {"error": result.text} if result.is_error else result.value
    return review


@ext.command("review")
async def review(args: str, ctx: Context) -> None:
    """Review the changes since a branch or commit (default: the uncommitted ones)."""
    await ctx.send_user_message(
        f"Review the changes since {args.strip() or 'HEAD'}. Call review_scope and run_checks, "
        "read the changed files, and report what you find, the most serious first."
    )
