"""The dump of the passes, which also shows how often a model is lowered."""

import pytest
from support import cli
from support.cli import ROOT

import pippin

FRUIT = ROOT / "examples" / "fruit.onnx"
LABELS = ROOT / "examples" / "labels.txt"


def lowerings(folder):
    """The form of each graph that was lowered, in order."""
    return [path.name.split("-")[1] for path in sorted(folder.glob("*-lower.ir"))]


def test_each_form_is_lowered_once_whatever_follows(tmp_path):
    passes = tmp_path / "passes"
    model = pippin.compile(FRUIT, dump_passes=passes)
    for suffix in ("mlpackage", "pippin", "mlpackage"):
        model.save(tmp_path / f"fruit.{suffix}")
        model.check()
        model.verify()
        model.inspect(html=tmp_path / "report.html")
    assert sorted(lowerings(passes)) == ["mlpackage", "pippin"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--author", "A"],
        ["--labels", LABELS],
        ["--weights", "int8", "--min-psnr", "20"],
        ["--image", "picture", "--precision", "fp16"],
    ],
)
def test_options_for_an_app_add_no_lowering(tmp_path, flags):
    passes = tmp_path / "passes"
    cli.pippin("compile", FRUIT, "-o", tmp_path / "m.mlpackage", "--dump-passes", passes, *flags)
    assert lowerings(passes) == ["mlpackage"]


def test_a_package_is_compiled_again_with_one_lowering(tmp_path):
    first, passes = tmp_path / "first.mlpackage", tmp_path / "passes"
    cli.pippin("compile", FRUIT, "-o", first)
    cli.pippin("compile", first, "-o", tmp_path / "second.mlpackage", "--dump-passes", passes)
    assert lowerings(passes) == ["mlpackage"]


def test_a_file_in_the_way_is_refused_and_kept(tmp_path):
    mine = tmp_path / "notes.txt"
    mine.write_text("mine")
    message = cli.refusal("compile", FRUIT, "-o", tmp_path / "m.pippin", "--dump-passes", mine)
    assert "notes.txt" in message and "--dump-passes" in message
    assert mine.read_text() == "mine"
