"""The same extensions on every host. They check rules in docs/tools.md and docs/extensions.md."""

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "any_pi: Python alone decides this, so one Pi is enough")


def pytest_collection_modifyitems(items):
    items[:] = [i for i in items if not (i.get_closest_marker("any_pi") and "pi-0." in i.name)]


@pytest.fixture
def run(host, host_name, extension, new_session):
    """`run(source)` loads an extension. Only options cost it a process of its own."""

    def start(source, **options):
        if options or not host_name.startswith(("pi", "native")):
            return host(extension(source), **options)
        return new_session(source, None if host_name == "native" else host.keywords["pi"])

    return start
