"""The same extensions on every host. They check rules in docs/tools.md and docs/extensions.md."""

import pytest


@pytest.fixture
def run(host, host_name, extension, new_session):
    """`run(source)` loads an extension. Only options cost it a process of its own."""

    def start(source, **options):
        if options or not host_name.startswith(("pi", "native")):
            return host(extension(source), **options)
        return new_session(source, None if host_name == "native" else host.keywords["pi"])

    return start
