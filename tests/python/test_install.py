import os
import re
import subprocess
import sys

import pytest
from support.cli import ROOT


def call(*command, **options):
    options.setdefault("env", {**os.environ, "CXX": "c++"})  # As `make` names it, for ccache.
    return subprocess.run(list(map(str, command)), check=True, **options)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_readme_example(tmp_path, source):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    build = ["--no-deps", "--no-build-isolation", "-C", "cmake.define.PIPPIN_WERROR=ON"]
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call(*pip, "wheel", *build, "--wheel-dir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("pippin-*.whl")
    call(*pip, "install", *build, "--target", tmp_path / "site", requirement)

    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path / "site")}}
    call(sys.executable, "-c", example, **outside)
    (package,) = tmp_path.glob("*.mlpackage")
    call(tmp_path / "site" / "bin" / "pippin", "check", package, **outside)
    assert (tmp_path / "site" / "pippin" / "py.typed").exists()
