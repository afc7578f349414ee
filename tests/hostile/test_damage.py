"""Files of every format that are cut short, have bytes changed, or are something else."""

import ctypes.util
import functools
import random
import re
import shutil
import struct
import zipfile

import numpy as np
import pytest
from fuzz.seeds import seeds, unzipped, zipped
from hostile.capped import RUN_ONCE, capped, capped_refusal
from support.onnx_models import make_model, node, save

MODELS = ["onnx", "pt2", "pte", "mlpackage", "mlmodel", "pippin"]
KINDS = [*MODELS, "npy", "npz", "pictures", "labels"]
FEW_SEEDS = 4


def damaged(data, choose):
    data = bytearray(data)
    if not data or choose.random() < 0.25:
        return bytes(data[: choose.randrange(len(data) + 1)])
    for _ in range(choose.choice([1, 1, 2, 4])):
        at = choose.randrange(len(data))
        choices = [0, 1, 0x7F, 0x80, 0xFF, ord("9"), ord("-"), choose.randrange(256)]
        data[at] = choose.choice([*choices, data[at] ^ 1 << choose.randrange(8)])
    return bytes(data)


def damaged_entries(archive, choose):
    entries = unzipped(archive)
    [name] = choose.choices(list(entries), [len(data) for data in entries.values()])
    return entries | {name: damaged(entries[name], choose)}


@functools.cache
def xxh3():
    function = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits
    function.restype = ctypes.c_uint64
    return function


def with_index_hash(program):
    """A .pippin file with the hash that its index has now, so that the loader reads on."""
    if len(program) < 32:
        return program
    [size] = struct.unpack_from("<I", program, 12)
    index = program[32 : 32 + size]
    digest = xxh3()(index, ctypes.c_size_t(len(index)))
    return program[:16] + struct.pack("<Q", digest) + program[24:]


def write_damaged(seed, choose, folder):
    """Most changes are made under any checksum, which would otherwise catch them all."""
    data, path, inside = seed.read_bytes(), folder / f"given{seed.suffix}", choose.random() < 0.75
    if seed.suffix == ".zip" and inside:
        path = folder / "given.mlpackage"
        shutil.rmtree(path, ignore_errors=True)
        for name, contents in damaged_entries(data, choose).items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(contents)
    elif data.startswith(b"PK") and inside:
        method = choose.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
        path.write_bytes(zipped(damaged_entries(data, choose), method))
    elif seed.suffix == ".pippin" and inside:
        path.write_bytes(with_index_hash(damaged(data, choose)))
    else:
        path.write_bytes(damaged(data, choose))
    return path


def command_for(kind, folder):
    """What runs a file of this kind, whose path comes last."""
    if kind in MODELS:
        return RUN_ONCE
    like = {"pictures": (np.uint8, [8, 8, 3]), "labels": (np.float32, [1, 4])}
    x = like.get(kind, (np.float32, [2, 3]))
    model = save(make_model([node("Identity", "x")], {"x": x}), folder)
    np.save(folder / "x.npy", np.zeros(x[1], x[0]))
    options = ["-i", folder / "x.npy", "--labels"] if kind == "labels" else ["-i"]
    return ["run", model, "--threads=1", *options]


def names_a_cause(message, path):
    """Several words of Pippin's own follow the file's name."""
    cause = message.partition("error: ")[2].replace(str(path), "")
    return len(re.findall("[a-z]{2,}", cause)) >= 3 and "std::" not in cause


@pytest.mark.parametrize("count", [40, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_damage_gives_a_result_or_a_refusal_with_its_cause(kind, count, tmp_path):
    command, faults, refused = command_for(kind, tmp_path), [], 0
    sound = seeds(kind, FEW_SEEDS if count < 1000 else None)
    for number in range(count):
        choose = random.Random(number)
        seed = choose.choice(sound)
        path = write_damaged(seed, choose, tmp_path)
        result = capped(*command, path)
        if result.returncode == 2 and names_a_cause(result.stderr, path):
            refused += 1
        elif result.returncode != 0:
            faults.append(f"{number}, from {seed.name}: {result.returncode} {result.stderr}")
    assert not faults, "\n".join(faults)
    print(f"{kind}: {refused} of {count} refused")
    assert refused > 0
    assert any(capped(*command, seed).returncode == 0 for seed in sound)


def test_the_sweep_gets_past_the_index_hash():
    program = seeds("pippin", FEW_SEEDS)[0].read_bytes()
    assert with_index_hash(program[:16] + bytes(8) + program[24:]) == program


STAND_INS = [
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
    (b"\r\n<!DOCTYPE html>\n<title>Sign in</title>\n", "HTML page"),
    (b"", "is empty|no labels"),
]


@pytest.mark.parametrize(("contents", "cause"), STAND_INS, ids=["lfs", "html", "empty"])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "mlpackage"])
def test_a_failed_download_is_named(kind, contents, cause, tmp_path):
    path = tmp_path / f"given.{kind}"
    path.write_bytes(contents)
    message = capped_refusal(*command_for(kind, tmp_path), path)
    assert re.search(f"{path.name}: .*({cause}).*\n  help: ", message)
