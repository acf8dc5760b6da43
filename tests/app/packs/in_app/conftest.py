import compileall
import functools

import pytest

from support import stand_ins
from support.environments import PROJECT
from support.pack_apps import App
from support.server import Server

# It does what a test has put in the variable, as the loader runs its initialiser.
_LIBRARY = """#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
__attribute__((constructor)) void begin(void) {
    char *signal = getenv("IN_LIBRARY");
    if (signal) { kill(getpid(), atoi(signal)); }
}"""


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    """`machine(86, cuda=12020)` is the folder of a stand-in driver."""

    @functools.cache
    def make(*gpus, cuda=13000, **more):
        return stand_ins.driver(tmp_path_factory.mktemp("driver"), gpus=gpus, cuda=cuda, **more)

    return make


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    # The app writes no bytecode, as a frozen one does not, and would compile us at each start.
    compileall.compile_dir(PROJECT / "src", quiet=2)
    path = tmp_path_factory.mktemp("library") / "libcudart.so.12"
    return stand_ins.library(path, _LIBRARY).read_bytes()


@pytest.fixture
def app(tmp_path, library, machine):
    """It has CUDA 13 and CUDA 12 on offer, on a machine that both serve."""
    with Server(tmp_path / "served") as server:
        yield App(tmp_path, server, library, machine(86))
