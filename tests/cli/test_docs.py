import json
import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[1]


def test_the_tour_of_the_commands_runs_and_the_record_is_as_shown(user):
    assert '"Hello, Ada!"' in user.run("sh", "-ec", example("commands.md", "sh")).stdout
    user.pillion("install", "-l", "tracker.py")
    record = (user.cwd / ".pi/extensions/pillion/pillion.json").read_text()
    assert json.loads(record) == json.loads(example("commands.md", "json"))


def test_the_example_with_a_dependency_runs(user):
    user.write("toml.py", example("packages.md", "python"))
    assert user.pillion("call", "toml.py", "to_toml", '{"data": {"a": 1}}').stdout == '"a = 1\\n"\n'
