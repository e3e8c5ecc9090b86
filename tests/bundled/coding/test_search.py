import os
import subprocess

import pytest

from pillion import Context, Extension


@pytest.fixture
def coding(pillion_host):
    ext = Extension("all")

    @ext.on("session_start")
    async def activate(event, ctx: Context):
        await ctx.set_active_tools(["grep", "find", "ls"])

    return pillion_host("pillion.bundled.coding", ext)


def lines(host, tool, **arguments):
    return host.call(tool, **arguments).text.split("\n")


def test_what_is_ignored_is_what_git_ignores(coding, put):
    subprocess.run(["git", "init", "-q"], cwd=coding.cwd, check=True)
    rules = (
        "\ufeff*.log\n!keep.log\n/top\nout/\n# c\n\\#x\ndoc/**/*.md  \n{a,b}\nv/*\n!v/k\nsp\\ \n["
    )
    put(".gitignore", rules.replace("\n", "\r\n"))
    put(".git/info/exclude", "local\n")
    put("sub/.gitignore", "!a.log\n/only\n!out/\n[!a]z\n")
    names = "a.log keep.log top out/x #x doc/a.md doc/b/c.md a {a,b} v/k v/j local only az bz .env"
    for name in [*names.split(), "sp ", "sp", "x/out", "out/keep.log", "out/b.log"]:
        for directory in ("", "sub/", "sub/deep/"):
            put(directory + name, "needle")
    for path in (".", "sub", "sub/deep"):
        git = ["git", "ls-files", "-zo", "--exclude-standard"]
        listed = subprocess.check_output(git, cwd=coding.cwd / path, text=True).split("\0")[:-1]
        found = lines(coding, "find", pattern="*", path=path)
        assert sorted(name for name in found if not name.endswith("/")) == sorted(listed)
        matched = lines(coding, "grep", pattern="needle", path=path)
        assert sorted(matched) == sorted(f"{n}:1: needle" for n in listed if "gitignore" not in n)
    assert "x" in lines(coding, "find", pattern="*", path="out")


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*.py", ["B.PY", "pkg/src/c.py", "src/.b.py", "src/a.py"]),
        ("*.PY", ["B.PY"]),
        ("./src/*.py", ["src/.b.py", "src/a.py"]),
        ("**/src/{a,c}.py", ["pkg/src/c.py", "src/a.py"]),
        ("src/", ["pkg/src/", "src/"]),
        ("pkg/**", ["pkg/src/", "pkg/src/c.py"]),
        ("*.rs", ["No files found matching pattern"]),
    ],
)
def test_find_matches_globs(coding, put, pattern, found):
    for name in ("src/a.py", "src/.b.py", "pkg/src/c.py", "B.PY"):
        put(name)
    assert lines(coding, "find", pattern=pattern) == found


def test_grep_takes_pis_options(coding, put):
    put("a.py", "\ufeffone\r\nTwo(\r\nthree\r\nfour\r\nfive\r\n")
    put("lib/b.txt", "two")
    assert lines(coding, "grep", pattern="^one$") == ["a.py:1: one"]
    assert lines(coding, "grep", pattern=r"\Afour(?!\s)") == ["a.py:4: four"]
    assert lines(coding, "grep", pattern="two", ignoreCase=True, glob="*.txt") == [
        "lib/b.txt:1: two"
    ]
    assert lines(coding, "grep", pattern="(?i)two", glob="!lib") == ["a.py:2: Two("]
    assert lines(coding, "grep", pattern="o(", literal=True, context=1, path="a.py") == [
        *["a.py-1- one", "a.py:2: Two(", "a.py-3- three"]
    ]
    assert lines(coding, "grep", pattern=r"one\s+Two") == ["No matches found"]
    assert "pass literal=true" in coding.call("grep", pattern="o(").text


def test_line_numbers_and_context_hold_through_a_large_file(coding, put):
    put("a", "".join(f"{n}\n" for n in range(1, 200_001)))
    for n in (45_541, 45_542, 45_543, 200_000):  # round the end of the first block
        expected = [f"a-{n - 2}- {n - 2}", f"a-{n - 1}- {n - 1}", f"a:{n}: {n}"]
        assert lines(coding, "grep", pattern=f"^{n}$", context=2)[:3] == expected


def test_each_bound_is_named(coding, put):
    for n in range(3):
        put(f"f{n}", "x" * 9000 + "needle\n")
    put("wide", ("w" * 400 + "\n") * 300)
    for tool, noun in [("grep", "matches"), ("find", "results"), ("ls", "entries")]:
        more = {"grep": {"pattern": "needle"}, "find": {"pattern": "f*"}}.get(tool, {})
        assert f"2 {noun} limit reached. Use limit=4" in coding.call(tool, limit=2, **more).text
    assert "limit" not in coding.call("find", pattern="f*", limit=3).text
    assert lines(coding, "grep", pattern="needle")[0] == f"f0:1: …{'x' * 100}needle"
    assert coding.call("grep", pattern="w", limit=999).text.endswith("[50.0KB limit reached]")


@pytest.mark.parametrize(
    ("tool", "pattern"),
    [("grep", "(a|aa)+$"), ("grep", "((a{999}){999}){999}"), ("find", "*a" * 20 + "*[bc]")],
)
def test_a_pattern_cannot_hang_the_search(coding, put, tool, pattern):
    put("a" * 200, "a" * 200 + "!")
    text = coding.call(tool, pattern=pattern).text
    assert "takes too long" in text if tool == "grep" else text.startswith("No files found")


def test_pipes_binaries_link_loops_and_odd_names_do_not_stop_a_search(coding, put):
    os.mkfifo(coding.cwd / "pipe")
    os.mkfifo(coding.cwd / ".gitignore")
    (coding.cwd / "Loop").symlink_to(".")
    put("binary", b"needle\0")
    put(os.fsdecode(b"z\xe9"), b"needle \xff")
    assert lines(coding, "grep", pattern="needle") == ["z\ufffd:1: needle \ufffd"]
    assert lines(coding, "ls") == [".gitignore", "binary", "Loop/", "pipe", "z\ufffd"]
    assert "is a pipe" in coding.call("grep", pattern="x", path="pipe").text
    assert "Not a directory" in coding.call("ls", path="binary").text
