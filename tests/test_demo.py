import subprocess

from support.cli import PIPPIN, ROOT


def test_the_demo_compiles_verifies_and_sees_an_apple(tmp_path):
    command = [ROOT / "examples" / "demo.sh", PIPPIN, tmp_path]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    labels = (ROOT / "examples" / "labels.txt").read_text().split()
    _, *results = output.split("pippin run")[1].splitlines()
    ranking = [word for line in results for word in line.split() if word in labels]
    assert ranking[0] == "apple"
    assert (tmp_path / "fruit.mlpackage" / "Manifest.json").exists()
