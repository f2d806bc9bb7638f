"""The fixtures of the end-to-end tests. The helpers behind them are in harness/."""
import signal
import threading

import pytest

from harness import Workspace

# As after Ctrl-C, a run that is told to end still stops its processes and removes its folders.
if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.fixture(scope="session")
def plan_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def rv(plan_cache):
    """Runs rearview in a fresh folder, with a cache that only this test run uses."""
    with Workspace(plan_cache) as workspace:
        yield workspace


@pytest.fixture
def rv_user():
    """The same as an ordinary user. Give it programs with rv_user.copy()."""
    with Workspace(unprivileged=True) as workspace:
        yield workspace
