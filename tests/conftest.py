import signal

import pytest


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_is_heard():
    """A shell starts a background job with Ctrl-C ignored, and the tests that press it would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
