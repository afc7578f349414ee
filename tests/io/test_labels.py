"""Label files as model zoos, trainers and spreadsheets write them."""

import json

import numpy as np
import pytest
from support.cli import pippin, pippin_json, refusal
from support.onnx_models import make_model, node, save

NAMES = ["pear", "crab apple, wild", "Cox's orange"]
A, B, C = NAMES


def arguments(folder, text, count):
    scores = np.linspace(0.9, 0.1, count, dtype=np.float32)[None]
    np.save(folder / "x.npy", scores)
    (folder / "labels").write_text(text)
    model = save(make_model([node("Relu", "x")], {"x": scores}), folder)
    return ["run", model, "-i", folder / "x.npy", "--labels", folder / "labels", "--top", count]


def names_in(folder, text, count=3):
    """Each class's name, in order."""
    return [each["label"] for each in pippin_json(*arguments(folder, text, count))["classes"]]


FORMS = {
    "json_list": json.dumps(NAMES),
    "json_list_on_lines": json.dumps(NAMES, indent=2),
    "json_by_number": json.dumps({2: C, 0: A, 1: B}),
    "json_by_name": json.dumps({C: 2, A: 0, B: 1}),
    "json_records": json.dumps([{"id": 2, "name": C}, {"id": 0, "name": A}, {"id": 1, "name": B}]),
    "config": json.dumps({"labels": None, "id2label": dict(enumerate(NAMES)), "eps": float("nan")}),
    "config_label2id": json.dumps({"label2id": {C: "2", A: "0", B: "1"}, "depth": 3}, indent=1),
    "keras": json.dumps({i: [f"n0123456{i}", name] for i, name in enumerate(NAMES)}),
    "python_dict": f"{{2: {C!r},\n 0: {A!r},\n 1: {B!r}}}",
    "python_list": f"# Fruit\nCLASSES = {NAMES!r}\n",
    "python_tuple": f"CLASSES = (\n    {A!r},\n    {B!r},\n    {C!r},\n)",
    "python_dict_without_braces": f"0: {A!r},\n1: {B!r},\n2: {C!r}",
    "yaml_map": f"path: ../fruit # here\nnames:\n  1: {B}\n  0: {A} # sweet\n  2: {C}\nget: |\n  x",
    "yaml_flow": f"nc: 3\nnames: {NAMES!r}\n",
    "yaml_list": f"---\n- {A}\n- {B}\n- {C}\n",
    "csv": f'index,mid,display_name\n2,/m/c,{C}\n0,/m/a,{A}\n1,/m/b,"{B}"\n',
    "csv_name_first": f'Class Name,Count,Class ID\n{C},9,2\n"{B}",8,1\n{A},7,0\n',
    "csv_from_pandas": f',label\n1,"{B}"\n0,{A}\n2,{C}\n',
    "csv_without_numbers": f'name,colour\n{A},green\n"{B}",red\n{C},red\n',
    "csv_semicolons_under_a_title": f"Fruit;\n;\nid;name\n0;{A}\n1;{B}\n2;{C}\n;\n",
    "csv_in_another_language": f"Nummer;Sorte\n2;{C}\n1;{B}\n0;{A}\n",
    "tsv": f"label\tname\n1\t{B}\n0\t{A}\n2\t{C}\n",
    "numbered_comma": f"1,{B}\n2,{C}\n0,{A}\n",
    "numbered_by_a_spreadsheet": f"1.0;{B};;\n2.0;{C};;\n0.0;{A};;\n",
    "numbered_space": f"0 {A}\n1  {B}\n2 {C}\n",
    "numbered_colon": f"# Fruit\n0:{A}\n2:{C}\n1:{B}\n",
    "numbered_from_one": f"3. {C}\n1. {A}\n2. {B}\n",
    "numbered_last": f"{C} 2\n{A} 0\n{B} 1\n",
    "one_row": f'{A}, "{B}", {C}\n',
    "one_quoted_column": f'{A}\n"{B}"\n{C}\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_names_in_the_same_order(tmp_path, form):
    assert names_in(tmp_path, FORMS[form]) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["1 star", "2 stars", "3 stars"],
        ["0 degrees", "90 degrees", "180 degrees"],
        ["class 0", "class 1", "class 2"],
        ["4:3", "16:9", "1:1"],
        ["2", "0", "1"],
        ["[PAD]", '"', "[UNK]"],
        ["{", "'", "}"],
        ["(", '"', ")"],
        ["#", "-", ","],
        ["label, tag", "pen", "ink"],
        ["n01440764 tench, Tinca tinca", "n01443537 goldfish, Carassius", "n01484850 shark"],
    ],
    ids=lambda names: names[0],
)
def test_names_that_only_look_like_syntax_are_kept(tmp_path, names):
    assert names_in(tmp_path, "\n".join(names)) == names


def test_numbers_are_ordered_as_numbers(tmp_path):
    names = [f"kind {chr(ord('a') + i)}" for i in range(12)]
    assert names_in(tmp_path, json.dumps(dict(enumerate(names))), 12) == names


def test_digits_that_name_classes_are_not_taken_for_their_numbers(tmp_path):
    assert names_in(tmp_path, '{"10": 1, "2": 2, "1": 0}') == ["1", "10", "2"]


def test_a_class_that_the_numbers_skip_has_no_name(tmp_path):
    assert names_in(tmp_path, "1,person\n3,car\n", 4) == ["", "person", "", "car"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"n01": "pear", "n02": "fig", "n03": "plum"}', "does not pair a class number"),
        ('{"hidden_size": 8, "model_type": "bert"}', "has no 'id2label'"),
        ('["pear",\n"fig",\n"plu', "not valid as JSON"),
        ('[["pear", "Birne"], ["fig", "Feige"]]', "nothing is clearly the name"),
        ("['pear',\n'caf\\xe9']", "line 2 has a Python escape"),
        ("names:\n  0: pear\n  0: fig\n", "line 3 repeats the key '0'"),
        ("names: &a [*a]", "repeats itself too much"),
        ("0,pear\n1,fig\n1,plum\n", "class 1 is both 'fig' and 'plum'"),
        ("0,pear\n1,fig\nplum\n3,lime\n", "line 3 has no class number"),
        ("0,/m/a,pear\n1,/m/b,fig\n2,/m/c,plum\n", "no header"),
        ("rank,name\n2,pear\n0,fig\n1,plum\n", "'rank' may or may not number"),
        ("id,name\n0,pear\n1,fig, dried\n2,plum\n", "line 3 has 3 columns"),
        pytest.param("name" + ",x" * 300 + "\npear,1\n", "301 columns", id="wide"),
        ("3 stars\n1 star\n2 stars\n", "out of order"),
        ("0,pear\n1,fig\n99999999999,plum\n", "too large for a class"),
        ("item {\n  id: 1\n  name: 'pear'\n}\n", "TensorFlow label map"),
        ("name\npear\nfig\nplum\n", "4 labels, from 'name' to 'plum'"),
    ],
)
def test_a_file_whose_meaning_is_in_doubt_is_refused_by_its_cause(tmp_path, text, cause):
    message = refusal(*arguments(tmp_path, text, 3))
    assert cause in message
    assert "\n  help: " in message


@pytest.mark.parametrize("first", [0, 1])
def test_a_classifier_keeps_its_names_however_they_are_numbered_or_spelt(tmp_path, first):
    names = ["1,one", "0,none", "2,many"]
    _, model, *_ = arguments(tmp_path, json.dumps(dict(enumerate(names, first))), 3)
    pippin("compile", model, "-o", tmp_path / "m.mlpackage", "--labels", tmp_path / "labels")
    classes = pippin_json("run", tmp_path / "m.mlpackage", "-i", tmp_path / "x.npy")["classes"]
    assert [each["label"] for each in classes] == names
