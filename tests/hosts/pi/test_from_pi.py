import re
from pathlib import Path

from pillion import Context, Extension

PAGE = (Path(__file__).parents[3] / "docs" / "from-pi.md").read_text("utf-8")


def test_the_example_does_the_same_in_both_languages(pi, in_pi, tmp_path):
    typescript, python = re.findall(r"^```\w+\n(.*?)^```", PAGE, re.S | re.M)
    (tmp_path / "twin.ts").write_text(f'import {{ Type }} from "typebox";\n{typescript}')
    for host in (pi(tmp_path / "twin.ts"), in_pi(python)):
        assert host.call("greet", name="Ada").text == "Hello, Ada!"
        assert host.call("bash", command="echo sudo").text == "Declined."


def test_each_python_name_exists():
    names = {*dir(Extension), *dir(Context), "call", "signal"}
    assert set(re.findall(r"`@?(?:ext|ctx)\.(\w+)", PAGE)) <= names
