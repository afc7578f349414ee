"""Signals, forks and other threads reach a call that would never end by itself."""

import threading

import numpy as np
import pytest
from support.onnx_models import floats, make_graph, make_model, node, save
from support.processes import python

import pippin.onnxruntime as ort
from pippin._ort_errors import Fail

FOREVER = np.array(2**62)


@pytest.fixture
def looping(tmp_path):
    """Negates `x` as often as `turns` says."""
    body = make_graph(
        [node("Identity", "on", "still_on"), node("Neg", "now", "then")],
        {"turn": ("i8", []), "on": ("?", []), "now": floats(2)},
        {"still_on": ("?", []), "then": floats(2)},
    )
    nodes = [node("Loop", "turns _ x", body=body)]
    return save(make_model(nodes, {"x": floats(2), "turns": FOREVER}), tmp_path)


PRELUDE = """
import faulthandler, os, signal, sys, threading, time
import numpy as np, pippin

faulthandler.dump_traceback_later(120, exit=True)  # A hang must fail the test.
model = pippin.load(sys.argv[1], threads=2)
x, forever = np.ones(2, np.float32), 2**62
model(x, 1)

def on_alarm(handler):
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)

def run_forever_on_a_thread():
    threading.Thread(target=model, args=(x, forever), daemon=True).start()
    time.sleep(0.3)

def fork_and_run():
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(100)
        os._exit(model(x, 3).tolist() != [-1, -1])
    return os.waitpid(child, 0)[1]
"""

SCRIPTS = {
    "ctrl_c_ends_it_and_the_model_carries_on": (
        """
on_alarm(signal.default_int_handler)
try:
    model(x, forever)
except KeyboardInterrupt:
    print(model(x, 3).tolist())
""",
        "[-1.0, -1.0]",
    ),
    "ctrl_c_ends_the_wait_for_a_turn": (
        """
run_forever_on_a_thread()
on_alarm(signal.default_int_handler)
try:
    while True:
        model(x, 1)
except KeyboardInterrupt:
    print("ended")
""",
        "ended",
    ),
    "a_handler_that_returns_lets_it_go_on": (
        """
def twice(*_):
    print("first", end=" ")
    on_alarm(lambda *_: 1 / 0)
on_alarm(twice)
try:
    model(x, forever)
except ZeroDivisionError:
    print("second")
""",
        "first second",
    ),
    "a_handler_cannot_enter_it": (
        """
on_alarm(lambda *_: model(x, 1))
try:
    model(x, forever)
except pippin.Error as error:
    print(str(error)[:23])
""",
        "a signal handler cannot",
    ),
    "a_fork_does_not_wait_for_it": (
        """
run_forever_on_a_thread()
run_forever_on_a_thread()
print([fork_and_run() for _ in range(3)])
""",
        "[0, 0, 0]",
    ),
    "a_handler_may_fork": (
        """
def fork_and_stop(*_):
    if (child := os.fork()) == 0:
        os._exit(7)
    raise TimeoutError(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
on_alarm(fork_and_stop)
try:
    model(x, forever)
except TimeoutError as error:
    print(error)
""",
        "7",
    ),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_endless_call(name, looping):
    script, expected = SCRIPTS[name]
    assert python(PRELUDE + script + "sys.stdout.flush(); os._exit(0)", looping).strip() == expected


FORKS_DURING_FIRST_CALLS = """
import os, signal, sys, threading
import numpy as np, pippin.onnxruntime as ort

feed, statuses = {"v0": np.zeros(2, np.float32)}, set()
for providers in (None, [("CoreMLExecutionProvider", {"Simulate": 1})]):
    session = ort.InferenceSession(sys.argv[1], providers=providers)
    first = threading.Thread(target=session.run, args=(None, feed))
    first.start()
    children = []
    for _ in range(4):
        if (child := os.fork()) == 0:
            signal.alarm(120)
            os._exit(session.run(None, feed)[0].tolist() != [0, 0])
        children.append(child)
        first.join(0.02)
    first.join()
    statuses |= {os.waitpid(child, 0)[1] for child in children}
print(statuses)
"""


def test_a_child_can_use_a_session_that_another_thread_was_preparing(tmp_path):
    nodes = [node("Tanh", f"v{i}", f"v{i + 1}") for i in range(2000)]
    path = save(make_model(nodes, {"v0": floats(2)}, "v2000"), tmp_path)
    assert python(FORKS_DURING_FIRST_CALLS, path) == "{0}\n"


def test_terminate_stops_runs_until_it_is_cleared(looping):
    session, options = ort.InferenceSession(looping), ort.RunOptions()
    feed = {"x": floats(2), "turns": np.array(1)}
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    for turns in (FOREVER, np.array(1)):
        with pytest.raises(Fail, match="terminate"):
            session.run(None, {**feed, "turns": turns}, options)
    options.terminate = False
    np.testing.assert_array_equal(session.run(None, feed, options)[0], -feed["x"])
