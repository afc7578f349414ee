import json
import textwrap

import pytest
from support.cli import pippin, pippin_json, refusal
from support.hazards import (
    chain_model,
    open_slice_model,
    stale_output_model,
    unmasked_slice_package,
)

END_IDS = 'Espresso exception: "Invalid argument": generic_general_slice: Invalid values in end_ids'
PLAN = (
    "Failed to build the model execution plan using a model architecture file "
    "'/Users/me/Library/Caches/0F1E/model.mlmodelc/model.mil' with error code: {}."
)
RANKS = (
    "CoreML static output shape ({{1,1,1,{},1}}) and inferred shape ({{3200,1}}) "
    "have different ranks."
)
SDK = "error: unknown type name 'MPSGraphExecutableSerializationDescriptor'"
PAD = "Padding for more than two dimensions only supports constant mode"
PARTITIONS = "number of partitions supported by CoreML: {} number of nodes in the graph: 226"

# The text, its role, its id, and a word of its meaning.
MESSAGES = [
    ("self.node.meta['spec'] <class 'dict'> is not supported", "fatal", "structured-io", "dict"),
    (END_IDS, "fatal", "slice-end-out-of-range", "outside its axis"),
    (PLAN.format(-6), "consequence", "", "earlier line"),
    (PLAN.format(-14), "fatal", "int-linear", "int32"),
    (PLAN.format(-140), "consequence", "", "earlier line"),
    ("MpsGraph backend validation on incompatible OS", "noise", "", "simulator"),
    ("Espresso compiled without MPSGraph engine.", "noise", "", "simulator"),
    ("Failed to get the home directory when checking model path.", "noise", "", "simulator"),
    (RANKS.format(512), "fatal", "stale-output-shape", "only one input size"),
    (RANKS.format(3200), "fatal", "", "only in rank"),
    (PARTITIONS.format(16), "slow", "partition-fragmentation", "pieces"),
    (PARTITIONS.format(1), "noise", "", "not fragmented"),
    (PARTITIONS.format(0), "slow", "", "no part"),
    (SDK, "fatal", "mps-sdk-version", "SDK"),
    ("assert failed: _mtl_device != nil", "fatal", "mps-no-device", "GPU"),
    ("Tests must be run on a concrete device", "fatal", "", "placeholder"),
    ("Error in declaring network.", "fatal", "rank-above-5", "rank 5"),
    ("Core ML only supports tensors with rank <= 5.", "fatal", "rank-above-5", "rank 5"),
    ("Required param 'pad' is missing", "fatal", "optional-param-required", "default"),
    ("Unknown opset \\'CoreML7\\'.", "fatal", "opset-newer-than-os", "newer OS"),
    ("the named input `y` must have the same data type", "fatal", "operand-types", "mixes"),
    (PAD, "fatal", "pad-mode-limits", "axes"),
]


def log_of(*messages):
    """The messages from line 3 on, among an app's own."""
    lines = ["App launched", "Loading model 2 of 16", *messages, "View did disappear"]
    stamp = "2025-03-04 10:15:{:02}.120934-0800 Demo[4211:90317] [coreml] "
    return "".join(f"{stamp.format(i)}{line}\n" for i, line in enumerate(lines))


def explain(log, *arguments):
    return json.loads(pippin("explain", "--json", *arguments, input=log).stdout)


@pytest.mark.parametrize(("text", "role", "id", "word"), MESSAGES)
def test_each_message_is_known_inside_a_noisy_log(text, role, id, word):
    (message,) = explain(log_of(text))["messages"]
    assert (message["role"], message["id"], message["line"]) == (role, id, 3)
    assert word in message["meaning"]


def test_the_fatal_line_comes_first_and_noise_last():
    noise = "E5RT encountered an STL exception. msg = Espresso compiled without MPSGraph engine."
    log = log_of(noise, noise, END_IDS, PLAN.format(-6), "error: the kettle is empty")
    result = explain(log)
    found = [(m["role"], m["line"], m["count"]) for m in result["messages"]]
    assert found == [("fatal", 5, 1), ("consequence", 6, 1), ("noise", 3, 2)]
    assert [line["line"] for line in result["unknown_errors"]] == [7]
    assert pippin("explain", input=log).stdout.startswith("Fatal, line 5: slice-end-out-of-range")


def test_one_plan_failure_does_not_take_the_next_ones_code():
    found = explain(log_of(PLAN.format(-6), PLAN.format(-14)))["messages"]
    assert [(m["role"], m["line"]) for m in found] == [("fatal", 4), ("consequence", 3)]


@pytest.mark.parametrize(
    "saved",
    [
        lambda log: log.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda log: textwrap.fill(log, 24).encode(),
        lambda log: log.replace("values", "\x1b[1;31mvalues\x1b[0m").encode(),
        lambda log: b"\xff\x00\x1b[" + log.encode() + b"\x1b[",
    ],
    ids=["windows", "wrapped", "coloured", "binary"],
)
def test_a_log_file_as_terminals_and_editors_leave_it(tmp_path, saved):
    (tmp_path / "log").write_bytes(saved(log_of(END_IDS)))
    (message,) = pippin_json("explain", tmp_path / "log")["messages"]
    assert message["id"] == "slice-end-out-of-range"


def test_a_log_in_utf_16_is_refused_with_the_fix(tmp_path):
    (tmp_path / "log").write_text(log_of(END_IDS), "utf-16")
    assert "log: this text is UTF-16\n  help: save it as UTF-8" in refusal(
        "explain", tmp_path / "log"
    )


def test_the_argument_may_be_the_text_itself():
    assert pippin_json("explain", END_IDS)["messages"][0]["id"] == "slice-end-out-of-range"
    assert "absent.log" in refusal("explain", "absent.log")


@pytest.mark.parametrize("log", ["", log_of("fatal: the kettle is empty")])
def test_it_says_so_when_it_knows_nothing(log):
    assert explain(log)["messages"] == []
    assert "knows none of the messages" in pippin("explain", input=log).stdout


def nodes(log, model):
    (message,) = explain(log_of(log), "--model", model)["messages"]
    return [(node["node"], node["certain"]) for node in message["nodes"]]


def test_with_the_package_it_names_the_slice(tmp_path):
    package = unmasked_slice_package(tmp_path)
    assert nodes(END_IDS, package) == [("shift_Slice", True)]
    assert "in the model: node 'shift_Slice'" in pippin("explain", END_IDS, package).stdout


def test_with_the_source_model_it_suspects_the_open_slice_alone(tmp_path):
    assert nodes(END_IDS, open_slice_model(tmp_path)) == [("/shift/Slice", False)]
    assert nodes(END_IDS, chain_model(tmp_path, "abc")) == []


def test_with_the_model_it_names_the_stale_output(tmp_path):
    assert nodes(RANKS.format(512), stale_output_model(tmp_path)) == [("scores", True)]
