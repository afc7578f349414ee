"""Each kind of output, both ways: what rounding does to it passes, and a subtle fault fails."""

import numpy as np
import pytest
from support.cli import pippin, pippin_json, run
from support.lowering import Graph
from support.onnx_models import floats, onnx_runtime

FP16 = ("--precision", "fp16")


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def verified(source, inputs, shipped=None, *, verdict):
    """The first output's result. The package is of `shipped`, or of the source if that is None.

    It is held to the source as a file, so nothing can be compiled again to excuse it.
    """
    package, given = source.new_path(".mlpackage"), source.new_path(".npz")
    np.savez(given, **inputs)
    pippin("compile", (shipped or source).path, "-o", package, *FP16)
    return held_to(source, package, given, verdict)


def held_to(source, file, given, verdict):
    arguments = ["verify", file, "--against", source.path, "-i", given]
    report = pippin_json(*arguments, status=0 if verdict == "ok" else 1)
    assert report["verdict"] == verdict
    return report["outputs"][0]


def head(folder, anchors, scores="Identity(p)", join="y = Concat<axis=1>(boxes, scores)"):
    text = f"""(float[1,4,{anchors}] b, float[1,20,{anchors}] c) => (y) {{ boxes = Mul(b, pixels)
        p = Sigmoid(c) scores = {scores} {join} }}"""
    model = Graph(folder, text, pixels=640.0, one=1.0, most=0.9)
    return model, {"b": uniform(1, 4, anchors), "c": floats(1, 20, anchors) * 2 - 3}


@pytest.mark.parametrize("anchors", [1, 60])
@pytest.mark.parametrize("fault", ["Sub(one, p)", "Mul(p, most)"], ids=["inverted", "shrunk"])
def test_scores_beside_boxes_are_judged_on_their_own_scale(tmp_path, anchors, fault):
    source, inputs = head(tmp_path, anchors)
    assert verified(source, inputs, verdict="ok")["psnr_db"] > 50
    shipped, _ = head(tmp_path, anchors, fault)
    assert verified(source, inputs, shipped, verdict="failed")["measure"] == "channels"


def test_the_values_show_unlike_scales_where_the_graph_has_no_join(tmp_path):
    weight = floats(16, 3) * np.float32([5000, 5000, 0.5])
    text = "(float[40,16] x) => (y) { y = MatMul(x, w) }"
    source, inputs = Graph(tmp_path, text, w=weight), {"x": floats(40, 16, seed=3)}
    verified(source, inputs, verdict="ok")
    shipped = Graph(tmp_path, text, w=weight * np.float32([1, 1, -1]))
    assert "from 2 on axis 1" in verified(source, inputs, shipped, verdict="failed")["problem"]


def test_class_numbers_beside_boxes_must_be_equal(tmp_path):
    text = """(float[30,4] b, int32[30,1] c) => (y) { boxes = Mul(b, pixels) k = Add(c, first)
        classes = Cast<to=1>(k) y = Concat<axis=1>(boxes, classes) }"""
    source, shipped = (Graph(tmp_path, text, pixels=640.0, first=np.int32(n)) for n in (50, 51))
    inputs = {"b": uniform(30, 4), "c": np.arange(30, dtype=np.int32)[:, None]}
    verified(source, inputs, verdict="ok")
    assert "integers" in verified(source, inputs, shipped, verdict="failed")["problem"]


@pytest.mark.parametrize("ending", ["Identity", "Relu", "Softmax"])
@pytest.mark.parametrize("spread", [1, 1e-3], ids=["unlike_rows", "near_constant"])
def test_a_channel_that_is_small_by_chance_is_not_held_to_its_own_peak(tmp_path, ending, spread):
    x, weight = floats(1, 64) + floats(12, 64, seed=1) * spread, floats(64, 40, seed=2) / 2
    x = x.astype(np.float32)
    bias = np.zeros(40, np.float32)
    # The first logit all but cancels, and is above zero in one row only.
    bias[0] = 1e-3 * spread - (x @ weight)[:, 0].max()
    text = f"(float[12,64] x) => (y) {{ s = Gemm(x, w, b) y = {ending}(s) }}"
    assert verified(Graph(tmp_path, text, w=weight, b=bias), {"x": x}, verdict="ok")["psnr_db"] > 45


CHOICES = {
    "argmax": "y = ArgMax<axis=1, keepdims=0>(s)",
    "argmin_as_bytes": "at = ArgMin<axis=1>(s) y = Cast<to=2>(at)",
    "top_k": "best, y = TopK<axis=1>(s, k)",
    "threshold": "y = Greater(s, half)",
}


def chooser(folder, ending, nudge=0.0):
    bias = np.zeros(24, np.float32)
    bias[7] = nudge
    text = f"(float[20000,32] x) => (y) {{ s = Gemm(x, w, b) {ending} }}"
    return Graph(folder, text, w=floats(32, 24) / 6, b=bias, k=[5], half=0.5)


@pytest.mark.parametrize("ending", CHOICES.values(), ids=CHOICES)
def test_a_choice_may_differ_only_where_its_scores_tie(tmp_path, ending):
    source, inputs = chooser(tmp_path, ending), {"x": floats(20000, 32, seed=5)}
    sound = verified(source, inputs, verdict="ok")
    assert sound["measure"] == "ties" and sound["max_error"] >= 1
    biased = verified(source, inputs, chooser(tmp_path, ending, 0.5), verdict="failed")
    assert "not only where scores tie" in biased["problem"]


def test_a_masked_score_does_not_make_all_others_tie(tmp_path):
    text = "(float[500,8] x) => (y) { s = Add(x, b) y = ArgMax<axis=1>(s) }"
    source, shipped = (Graph(tmp_path, text, b=[-1e4, n, 0, 0, 0, 0, 0, 0]) for n in (0.0, 1.0))
    verified(source, {"x": floats(500, 8)}, shipped, verdict="failed")


def test_a_ranking_may_not_repeat_an_index_even_among_ties(tmp_path):
    text = "(float[8] x) => (y) {{ best, at = TopK(x, k) y = {} }}"
    source = Graph(tmp_path, text.format("Identity(at)"), k=[3])
    shipped = Graph(tmp_path, text.format("Gather(at, twice)"), k=[3], twice=[0, 1, 1])
    verified(source, {"x": 1 + np.arange(8, dtype=np.float32) / 1000}, shipped, verdict="failed")


def test_integers_that_no_score_chose_must_be_equal(tmp_path):
    text = "(int32[50] x) => (y) { sum = Add(x, step) y = Cast<to=2>(sum) }"
    source, shipped = (Graph(tmp_path, text, step=np.int32(n)) for n in (200, 201))
    verified(source, {"x": np.arange(50, dtype=np.int32)}, shipped, verdict="failed")


def painter(folder, gain):
    text = """(float[1,3,96,96] x) => (y) { c = Conv(x, w) p = Sigmoid(c) level = Mul(p, gain)
        y = Cast<to=2>(level) }"""
    return Graph(folder, text, w=floats(3, 3, 1, 1), gain=np.float32(gain))


def test_a_picture_may_be_a_level_off_but_not_darker_or_blotched(tmp_path):
    source, inputs = painter(tmp_path, 255), {"x": floats(1, 3, 96, 96)}
    sound = verified(source, inputs, verdict="ok")
    assert (sound["measure"], sound["max_error"]) == ("levels", 1)
    verified(source, inputs, painter(tmp_path, 240), verdict="failed")
    blotch = np.full((96, 96), 255.0)
    blotch[40, 40:42] = 0
    assert verified(source, inputs, painter(tmp_path, blotch), verdict="failed")["max_error"] > 100


def voice(folder, ending):
    text = f"""(float[1,8000] sine, float[1,8000] cosine) => (y) {{ loud = Mul(sine, gain)
        shift = Mul(cosine, drift) {ending} }}"""
    return Graph(folder, text, gain=0.9, drift=0.05, hiss=floats(1, 8000) / 150)


def tone(envelope):
    phase = np.arange(8000, dtype=np.float32)[None] * 0.2
    envelope = np.float32(envelope)
    return {"sine": np.sin(phase) * envelope, "cosine": np.cos(phase) * envelope}


def test_sound_may_drift_a_little_in_phase_but_not_turn_over(tmp_path):
    source, inputs = voice(tmp_path, "y = Identity(loud)"), tone(1)
    assert verified(source, inputs, verdict="ok")["measure"] == "waveform"
    drifting = verified(source, inputs, voice(tmp_path, "y = Add(loud, shift)"), verdict="ok")
    assert drifting["max_error"] > 0.04
    verified(source, inputs, voice(tmp_path, "y = Neg(loud)"), verdict="failed")


def test_hiss_is_heard_under_a_loud_peak(tmp_path):
    source = voice(tmp_path, "y = Identity(loud)")
    inputs = tone(np.where(np.arange(8000) < 100, 1, 0.03))
    verified(source, inputs, verdict="ok")
    verified(source, inputs, voice(tmp_path, "y = Add(loud, hiss)"), verdict="failed")


def test_a_quiet_channel_of_sound_is_heard_beside_a_loud_one(tmp_path):
    text = "(float[2,8000] x) => (y) { y = Mul(x, gains) }"
    source, shipped = (Graph(tmp_path, text, gains=[[0.9], [quiet]]) for quiet in (0.005, 0.0))
    inputs = {"x": np.concatenate(list(tone(1).values()))}
    verified(source, inputs, verdict="ok")
    verified(source, inputs, shipped, verdict="failed")


def detector(folder, outputs="rows", edit="", boxes="b", at="at"):
    text = f"""(float[40,4] b, float[40,1] raw, int32[40] c) => ({outputs}) {{ s = Mul(raw, gain)
        flat = Reshape(s, all) best, at = TopK(flat, k) {edit}
        table = Concat<axis=1>({boxes}, s) rows = Gather(table, {at})
        found = Gather({boxes}, {at}) classes = Gather(c, {at}) }}"""
    constants = {"gain": 1.01, "all": [40], "k": [12], "stretch": [1, 1, 1.1, 1]}
    return Graph(folder, text, back=list(range(11, -1, -1)), **constants)


def candidates(tied_at_the_cut=0):
    """Scores in three clusters, each closer than fp16 can tell, and then some low ones."""
    clusters = [0.9] * 4 + [0.8] * 4 + [0.7] * (4 + tied_at_the_cut)
    scores = uniform(40) / 2
    scores[: len(clusters)] = clusters + np.arange(len(clusters)) * 1e-6
    return {"b": uniform(40, 4) * 640, "raw": scores[:, None], "c": np.arange(40, dtype=np.int32)}


@pytest.mark.parametrize("outputs", ["rows", "found, best, classes"], ids=["joined", "apart"])
@pytest.mark.parametrize("tied_at_the_cut", [0, 2])
def test_detections_are_a_set_where_scores_tie(tmp_path, outputs, tied_at_the_cut):
    source, inputs = detector(tmp_path, outputs), candidates(tied_at_the_cut)
    assert verified(source, inputs, verdict="ok")["measure"] == "rows"
    wider = detector(tmp_path, outputs, "wide = Mul(b, stretch)", boxes="wide")
    verified(source, inputs, wider, verdict="failed")
    worst_first = detector(tmp_path, outputs, "rising = Gather(at, back)", at="rising")
    verified(source, inputs, worst_first, verdict="failed")


@pytest.mark.parametrize(("cut", "verdict"), [(0.5002, "ok"), (0.7, "failed")])
def test_a_detection_may_be_lost_only_at_the_threshold(tmp_path, cut, verdict):
    text = """(float[8,4] b, float[8] s) => (boxes, scores) { keep = Greater(s, cut)
        boxes = Compress<axis=0>(b, keep) scores = Compress<axis=0>(s, keep) }"""
    source, shipped = Graph(tmp_path, text, cut=0.5), Graph(tmp_path, text, cut=cut)
    scores = np.float32([0.9, 0.1, 0.5001, 0.8, 0.65, 0.2, 0.95, 0.85])
    np.savez(tmp_path / "in.npz", b=uniform(8, 4) * 640, s=scores)
    program = shipped.new_path(".pippin")
    pippin("compile", shipped.path, "-o", program, "--backend", "cpu")
    held_to(source, program, tmp_path / "in.npz", verdict)


@pytest.mark.parametrize(("overlap", "verdict"), [(0.5, "ok"), (0.9, "failed")])
def test_suppressed_boxes_may_swap_but_not_come_back(tmp_path, overlap, verdict):
    text = """(float[1,6,4] b, float[1,1,6] raw) => (boxes, scores) { s = Add(raw, nudge)
        kept = NonMaxSuppression(b, s, most, overlap, least) at = Gather<axis=1>(kept, two)
        boxes = Gather<axis=1>(b, at) scores = Gather<axis=2>(s, at) }"""
    limits = {"most": [6], "least": [0.25], "two": 2}
    source = Graph(tmp_path, text, nudge=0.0, overlap=[0.5], **limits)
    shipped = Graph(tmp_path, text, nudge=[3e-4, 0, 0, 0, 0, 0], overlap=[overlap], **limits)
    corners = np.float32([0, 100, 200, 300, 305, 400])[None, :, None] + np.float32([0, 0, 80, 80])
    raw = np.float32([[[0.8, 0.8001, 0.6, 0.9, 0.7, 0.1]]])
    np.savez(tmp_path / "in.npz", b=corners, raw=raw)
    program = shipped.new_path(".pippin")
    pippin("compile", shipped.path, "-o", program, "--backend", "cpu")
    boxes = held_to(source, program, tmp_path / "in.npz", verdict)
    assert (boxes["measure"] == "rows") == (verdict == "ok")


def test_what_follows_a_tie_is_judged_given_the_sources_decisions(tmp_path):
    model = chooser(tmp_path, "at = ArgMax<axis=1, keepdims=0>(s) y = Gather(w, at)")
    np.savez(tmp_path / "in.npz", x=floats(20000, 32, seed=5))
    given = ("-i", tmp_path / "in.npz")
    strict = (*given, "--min-psnr", 50)
    package = model.new_path(".mlpackage")
    pippin("compile", model.path, "-o", package, *FP16)
    for arguments in [(model.path, *FP16), (package,)]:
        assert pippin_json("verify", *arguments, *strict)["outputs"][0]["measure"] == "stretches"
        pippin("verify", *arguments, *given, "--min-psnr", 100, status=1)
    as_a_file = pippin("verify", package, "--against", model.path, *strict, status=1)
    assert "verify the source model" in as_a_file.stderr


def test_the_search_and_the_compression_check_see_small_channels_too(tmp_path):
    text = """(float[50,64] x) => (y) { b = MatMul(x, large) m = MatMul(x, w) h = Tanh(m)
        up = Add(h, offset) r = Relu(up) z = Sub(r, offset) s = MatMul(z, w)
        y = Concat<axis=1>(b, s) }"""
    weight = floats(64, 64) / 8
    model = Graph(tmp_path, text, w=weight, large=weight * 1000, offset=1500.0)
    package, x = model.new_path(".mlpackage"), {"x": floats(50, 64)}
    assert "/up/Add" in pippin("compile", model.path, "-o", package).stderr
    error = run(package, x)["y"] - onnx_runtime(model.path, x)["y"]
    assert np.abs(error[:, 64:]).max() < 0.02

    text = "(float[50,64] x) => (y) { b = Mul(x, far) s = MatMul(x, w) y = Concat<axis=1>(b, s) }"
    coarse = Graph(tmp_path, text, w=weight, far=1000.0)
    options = ["--weights", "palette4", "--min-psnr", 60]
    refused = pippin("compile", coarse.path, "-o", package, *options, status=2)
    assert "channels" in refused.stderr
