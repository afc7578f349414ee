from check_layers import violations
from tidy import fingerprint

CMAKE_LISTS = """
pippin_layer(base HOT LINKS fmt)
pippin_layer(ir USES base)
pippin_layer(io USES base
             LINKS minizip)
pippin_layer(eval HOT USES ir)
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_a_layer_may_include_only_what_lies_beneath_it(tmp_path):
    files = {
        "CMakeLists.txt": CMAKE_LISTS,
        "src/eval/kernels/a.cc": '#include "base/x.h"\n#include <fmt/core.h>\n#include "io/x.h"',
        "src/ir/b.h": '#include "eval/x.h"\n#include "../io/x.h"',
        "src/stray/c.h": "",
    }
    write(tmp_path, files)
    assert list(violations(tmp_path)) == [
        "src/eval/kernels/a.cc:3: eval may not use io",
        "src/ir/b.h:1: ir may not use eval",
        "src/ir/b.h:2: include by the path from src/",
        "src/stray/c.h: CMakeLists.txt has no layer 'stray'",
    ]


def test_a_remembered_pass_follows_contents_and_not_paths(tmp_path, monkeypatch):
    monkeypatch.setattr("tidy.linter_identity", lambda: b"")

    def key(checkout, deepest_header, *flags):
        root = tmp_path / checkout
        write(root, {"a/a.cc": '#include "b/b.h"', "b/b.h": '#include "c.h"'})
        write(root, {"b/c.h": deepest_header})
        return fingerprint(root / "a/a.cc", [f"-I{root}", *flags])

    assert key("one", "int x;") == key("two", "int x;")
    assert key("one", "int x;") != key("one", "int y;")
    assert key("one", "int x;") != key("one", "int x;", "-DFAST")
