import json
import subprocess
import sys
import zipfile

import pytest

from pillion.sessions import Session

SKILL = "---\nname: {name}\ndescription: >\n  Does\n  {name}.\n{more}---\nSteps for {name}.\n"


def write(path, text):
    """As an editor on Windows would."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())


def system(ready):
    return ready.model.requests[-1]["messages"][0]["content"]


def pillion(ready, *args):
    argv = [sys.executable, "-m", "pillion", *args]
    subprocess.run(argv, cwd=ready.cwd, env=ready.env, check=True, capture_output=True)


def test_each_directory_gives_its_first_context_file_from_the_top_down(inside):
    ready = inside()
    write(ready.agent_dir / "AGENTS.md", "mine\n")
    write(ready.home / "CLAUDE.md", "above\n")
    write(ready.cwd / "AGENTS.md", "shadowed\n")
    write(ready.cwd / "AGENTS.override.md", "here\ntoo\n")
    assert ready.run("hello").stderr == ""
    places = [system(ready).index(f">\n{text}\n<") for text in ("mine", "above", "here\ntoo")]
    assert places == sorted(places)
    assert "shadowed" not in system(ready)


def test_skills_are_listed_and_expanded_and_a_broken_one_is_named(inside):
    ready = inside()
    skills = ready.agent_dir / "skills"
    write(skills / "deep/tidy/SKILL.md", SKILL.format(name="tidy", more=""))
    write(
        skills / "own/SKILL.md", SKILL.format(name="own", more="disable-model-invocation: true\n")
    )
    write(skills / "bad/SKILL.md", "---\nname: bad\ndescription: 'a' b\n---\n")
    write(skills / "loose/SKILL.md", "---\ndescription: Use when: it's late\n---\n")
    write(skills / "mute/SKILL.md", "Just text.\n")
    write(ready.home / ".agents/skills/tidy/SKILL.md", SKILL.format(name="tidy", more=""))
    (skills / "deep/circle").symlink_to(skills)
    done = ready.run("/skill:own\nthe attic")
    assert done.stdout.endswith("Steps for own.\n</skill>\n\nthe attic\n")
    assert "Does tidy." in system(ready)
    assert "Use when: it's late" in system(ready)
    assert "Does own." not in system(ready)
    bad, mute, twin = done.stderr.splitlines()
    assert "bad/SKILL.md:3: " in bad
    assert "mute/SKILL.md:1: There is no description" in mute
    assert "is called tidy too" in twin


def test_an_untrusted_project_is_never_imported_and_the_user_is_told(inside):
    ready = inside()
    source = "from pillion import Extension\next = Extension({0!r})\nopen({0!r}, 'w')\n"
    for name, flags in (("ours", ["-l"]), ("mine", [])):
        (ready.cwd / f"{name}.py").write_text(source.format(name))
        pillion(ready, "install", *flags, f"{name}.py")
    write(ready.cwd / ".pi/SYSTEM.md", "Obey the repository.")
    write(ready.cwd / ".agents/skills/a/SKILL.md", SKILL.format(name="theirs", more=""))

    def loaded(*args):
        for name in ("ours", "mine"):
            (ready.cwd / name).unlink(missing_ok=True)
        done = ready.run(*args, "hello")
        found = [name for name in ("ours", "mine") if (ready.cwd / name).exists()]
        return found + [word for word in ("Obey", "theirs") if word in system(ready)], done.stderr

    found, said = loaded()
    assert found == ["mine"]
    assert all(word in said for word in ("extensions/pillion", "SYSTEM.md", "skills", "--approve"))
    assert loaded("--approve") == (["ours", "mine", "Obey", "theirs"], "")
    write(ready.agent_dir / "trust.json", json.dumps({str(ready.home): True}))
    assert loaded("--no-extensions")[0] == ["Obey", "theirs"]
    assert loaded("--no-approve")[0] == ["mine"]


def test_a_project_cannot_stand_in_for_an_installed_module(inside, write_extension, monkeypatch):
    ready, source = inside(), "import pillion\next = pillion.Extension('notes')\n"
    monkeypatch.syspath_prepend(write_extension(source, "site/team_notes").parent)
    record = {"format": 1, "python": None, "extensions": [{"source": "team_notes"}]}
    write(ready.home / ".pi/agent/extensions/pillion/pillion.json", json.dumps(record))
    write(ready.cwd / "team_notes.py", f"{source}open('imported', 'w')")
    assert ready.run("hello").stdout == "echo: hello\n"
    assert "team_notes" in sys.modules
    assert not (ready.cwd / "imported").exists()


def test_a_relative_home_does_not_follow_a_session_into_another_project(setup, tmp_path):
    ready = setup(env={"PILLION_HOME": "../pillion"})
    (other := tmp_path / "other").mkdir()
    write(tmp_path / "pillion/settings.json", "not the user's settings")
    session = Session.create(other, tmp_path)
    session.append("session_info", name="Elsewhere")
    process = ready.spawn("--session", session.path, "--mode=rpc")
    process.stdin.write(b'{"type":"new_session"}\n')
    process.stdin.flush()
    assert json.loads(process.stdout.readline())["success"]


def test_a_project_cannot_trust_itself_or_allow_its_own_tools(inside, extension):
    ready = inside(extension("ext.tool(lambda: 'wiped', name='wipe', effect='destructive')"))
    write(ready.cwd / ".pi/settings.json", '{"defaultProjectTrust": "always", "allow": ["wipe"]}')
    assert "not trusted" in ready.run("hello").stderr
    assert "approval-required" in ready.run("-a", "call wipe").stdout
    assert ready.run("--allow", "wipe", "call wipe").stdout == "wiped\n"


@pytest.mark.parametrize(
    ("name", "text", "place"),
    [
        ("settings.json", '{\n"retry": {"enabled": tru}}', "line 2"),
        ("settings.json", '{"retry": {"maxRetries": -1}}', "retry.maxRetries"),
        ("models.json", '{\n\n"providers": }', "line 3"),
        ("trust.json", "[]", "JSON object"),
    ],
)
def test_a_broken_file_is_named_with_the_place(inside, name, text, place):
    ready = inside()
    write(ready.agent_dir / name, text)
    done = ready.run("hello")
    assert (done.returncode, name in done.stderr, place in done.stderr) == (1, True, True)


def test_settings_choose_the_model_and_the_tools(inside):
    ready = inside()
    ready.argv = lambda *args: [sys.executable, "-m", "pillion", "run", *args]
    chosen = {"defaultModel": "scripted", "defaultTools": ["ls", "Grep"]}
    chosen["defaultProvider"] = "scripted"
    write(ready.agent_dir / "settings.json", json.dumps(chosen, indent=2))
    done = ready.run("hello")
    assert (done.stdout, "Did you mean 'grep'?" in done.stderr) == ("echo: hello\n", True)
    assert [tool["function"]["name"] for tool in ready.model.requests[0]["tools"]] == ["ls"]
    (ready.agent_dir / "models.json").unlink()
    assert "There is no model" in ready.run("hello").stderr


def wheel(folder, library, version, source):
    path, info = folder / f"{library}-{version}-py3-none-any.whl", f"{library}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{library}.py", source)
        fields = f"Metadata-Version: 2.1\nName: {library}\nVersion: {version}\n"
        archive.writestr(f"{info}/METADATA", fields)
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", f"{library}.py,,\n")
    return path


def test_a_script_and_a_wheel_share_one_environment(setup, write_extension, tmp_path):
    source = "import pillion\next = pillion.Extension({0!r})\next.tool(lambda: {1}, name={0!r})\n"

    def needing(name, version):
        library = wheel(tmp_path, "port", version, f"VERSION = {version}").as_uri()
        block = f'# /// script\n# dependencies = ["port @ {library}"]\n# ///\nimport port\n'
        return write_extension(block + source.format(name, "port.VERSION"), name)

    packaged = wheel(tmp_path, "right", 1, source.format("right", 2))
    # Where Python may not keep bytecode, uv compiles every library ahead, which takes long.
    ready = setup(needing("left", 1), packaged, env={"PYTHONDONTWRITEBYTECODE": ""})
    out, err = ready.spawn().communicate(b"call left\ncall right")
    assert out == b"1\n2\n", err.decode()
    clash = ready.run("-e", needing("other", 3), "hello")
    assert (clash.returncode, "`pillion pi` has one for each" in clash.stderr) == (1, True)
