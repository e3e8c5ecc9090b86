import pytest


@pytest.fixture
def coding(pillion_host):
    return pillion_host("pillion.bundled.coding")


@pytest.fixture
def put(coding):
    """`put(name, text or bytes)` saves a file in the project."""

    def put(name, data=""):
        file = coding.cwd / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data if isinstance(data, bytes) else data.encode())
        return file

    return put
