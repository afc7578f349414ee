"""Small modules written as functions, and checking them against PyTorch."""

import warnings

import torch
from frontends.torch.exports import save_program
from support.cli import ONE_OP, assert_agrees, run


def module(forward, **members):
    """A module with this `forward`, which takes `self`. Plain tensors become buffers."""
    instance = type("Model", (torch.nn.Module,), {"forward": forward})()
    for name, member in members.items():
        if torch.is_tensor(member) and not isinstance(member, torch.nn.Parameter):
            instance.register_buffer(name, member)
        else:
            setattr(instance, name, member)
    return instance.eval()


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def export(folder, model, *calls, **options):
    """The path of the saved program, and its cases."""
    path = folder / "model.pt2"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return path, save_program(path, model, *calls, **options)


def check(folder, model, *calls, tolerance=ONE_OP, **options):
    """Exports with the first dict of arguments, and compares the results for each on the CPU."""
    path, cases = export(folder, model, *calls, **options)
    for inputs, outputs in cases:
        assert_agrees(run(path, inputs), outputs, tolerance)
    return path
