"""The same extensions on every host. They check rules in docs/tools.md and docs/extensions.md."""

import pytest


@pytest.fixture
def run(host, extension):
    return lambda source, **options: host(extension(source), **options)
