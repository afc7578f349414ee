"""Each of these changes its whole process, so it runs in a new one."""

import sys

import pytest
from support.onnx_models import floats, make_model, node, save
from support.processes import python

FORKS = """
import os, signal, sys, threading
import numpy as np, pippin

model = pippin.load(sys.argv[1], threads=2)
x = np.ones((256, 256), np.float32)
expected, stop = model(x), threading.Event()

def keep_running():
    while not stop.is_set():
        model(x)

def fork_and_run():
    if (child := os.fork()) == 0:
        signal.alarm(120)  # A hang must fail the test.
        os._exit(not np.array_equal(model(x), expected))
    return os.waitpid(child, 0)[1]

thread = threading.Thread(target=keep_running)
thread.start()
print(any(fork_and_run() for _ in range(10)))
stop.set()
thread.join()
"""


def test_a_fork_can_use_a_model_that_another_thread_was_running(tmp_path):
    model = make_model(
        [node("MatMul", "x w")], {"x": floats(256, 256)}, "y", {"w": floats(256, 99)}
    )
    assert python(FORKS, save(model, tmp_path)) == "False\n"


EXHAUSTS = """
import resource, sys
import numpy as np, pippin

model = pippin.load(sys.argv[1], threads=1)
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (1 << 28),) * 2)
for size in (1 << 14, 2):
    try:
        print(model(np.ones((size, 1), np.float32), np.ones((1, size), np.float32)).sum())
    except MemoryError as error:
        print(str(error).splitlines()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_lack_of_memory_raises_and_the_model_carries_on(tmp_path):
    model = make_model([node("Add", "a b")], {"a": ("f4", ["n", 1]), "b": ("f4", [1, "n"])})
    assert python(EXHAUSTS, save(model, tmp_path)) == "out of memory\n8.0\n"
