import pytest


@pytest.fixture
def in_pi(new_session, latest_pi_path):
    """`in_pi(source)` loads one extension in a new session of the latest Pi."""
    return lambda source: new_session(source, latest_pi_path)


@pytest.fixture
def in_each_pi(new_session, pi_path):
    """Like `in_pi`, once for each version."""
    return lambda source: new_session(source, pi_path)
