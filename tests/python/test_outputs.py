"""What Python writes never replaces what the model was read from."""

import numpy as np
import onnx
import pytest
from support.onnx_models import floats, make_model, node

import pippin

X, W = floats(1, 32), floats(32, 32)


@pytest.fixture
def source(tmp_path):
    model = make_model([node("MatMul", "x w")], {"x": X}, constants={"w": W})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("name", ["m.pippin", "m.mlpackage"])
def test_a_model_is_not_saved_over_its_own_file_but_another_model_may_be(source, name):
    path = source.with_name(name)
    pippin.compile(source).save(path)
    loaded = pippin.load(path)
    with pytest.raises(pippin.Error, match="also an input"):
        loaded.save(path)
    pippin.compile(source, precision="fp32").save(path)
    np.testing.assert_allclose(pippin.load(path)(X), X @ W, atol=1e-4)


def test_external_data_is_safe_from_another_working_folder(source, monkeypatch):
    folder = source.parent
    monkeypatch.chdir(folder)
    model = pippin.compile(source.name)
    monkeypatch.chdir(folder.parent)
    before = (folder / "m.data").read_bytes()
    for name in ("link.pippin", "link.html"):
        (folder / name).symlink_to("m.data")
    with pytest.raises(pippin.Error, match="also an input"):
        model.save(folder / "link.pippin")
    for page in ("link.html", "m.data"):
        with pytest.raises(pippin.Error, match="cannot write"):
            model.inspect(html=folder / page)
    assert (folder / "m.data").read_bytes() == before
