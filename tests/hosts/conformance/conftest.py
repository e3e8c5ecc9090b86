"""The same extensions on every host. Each file covers rows of the table in docs/hosts.md."""

import pytest


@pytest.fixture
def run(host, extension):
    return lambda source, **options: host(extension(source), **options)
