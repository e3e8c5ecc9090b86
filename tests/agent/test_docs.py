"""Each Python block is a whole program. The comments that end it are what it prints."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
BLOCKS = {
    f"{page}-{number}": code
    for page in ("agent.md", "choosing.md")
    for number, code in enumerate(
        re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL), 1
    )
}


@pytest.mark.parametrize("code", BLOCKS.values(), ids=BLOCKS)
def test_an_example_prints_what_the_page_says(code):
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout.splitlines() == re.findall(r"^# (.*)", code, re.MULTILINE)
