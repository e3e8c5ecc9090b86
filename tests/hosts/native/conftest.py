import json

import pytest

from pillion.testing.native import NativeSetup


@pytest.fixture
def setup(closing):
    """`setup(*sources, **options)` prepares `pillion run`, for `.run(...)` or `.spawn(...)`."""
    return lambda *sources, **options: closing(NativeSetup(*sources, **options))


@pytest.fixture
def settings(tmp_path):
    """`cwd=settings(...)` with `--approve` gives either host these settings."""

    def write(**values):
        (tmp_path / "project/.pi").mkdir(parents=True, exist_ok=True)
        (tmp_path / "project/.pi/settings.json").write_text(json.dumps(values))
        return tmp_path / "project"

    return write
