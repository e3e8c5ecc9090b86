import subprocess
import sys


def test_presenting_a_call_does_not_load_rich():
    code = (
        "from pillion.presentation import approval, choices, content, glyphs, views;"
        "import sys; print('rich' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
