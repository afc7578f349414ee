"""Models that are exported from PyTorch once. Each function gives an ONNX file and its inputs."""

import warnings

from support.cli import CACHE
from support.onnx_models import floats


def exported(name, make):
    """The cached ONNX file of the module and example inputs that `make(torch)` returns."""
    path = CACHE / "lowering" / f"{name}.onnx"
    if not path.exists():
        import torch

        torch.manual_seed(0)
        module, inputs = make(torch)
        path.parent.mkdir(parents=True, exist_ok=True)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            arguments = tuple(map(torch.from_numpy, inputs.values()))
            partial = path.with_suffix(".partial")
            torch.onnx.export(
                module.eval(), arguments, partial, input_names=list(inputs), dynamo=False
            )
        partial.rename(path)
    return path


def swin_t():
    inputs = {"x": floats(1, 3, 224, 224)}

    def make(_):
        import torchvision

        return torchvision.models.swin_t(), inputs

    return exported("swin_t", make), inputs


def face_swap_generator():
    inputs = {"face": floats(1, 3, 64, 64), "identity": floats(1, 32)}

    def make(torch):
        nn, functional = torch.nn, torch.nn.functional

        def conv(inputs, outputs, kernel, stride=1):
            return nn.Sequential(
                nn.ReflectionPad2d(kernel // 2), nn.Conv2d(inputs, outputs, kernel, stride)
            )

        class StyledConv(nn.Module):
            """A convolution, then adaptive instance norm."""

            def __init__(self):
                super().__init__()
                self.conv, self.style = conv(32, 32, 3), nn.Linear(32, 64)

            def forward(self, x, identity):
                x = self.conv(x)
                x = x - x.mean((2, 3), keepdim=True)
                x = x * torch.rsqrt((x * x).mean((2, 3), keepdim=True) + 1e-8)
                scale, shift = self.style(identity)[..., None, None].chunk(2, 1)
                return x * (scale + 1) + shift

        class Generator(nn.Module):
            def __init__(self):
                super().__init__()
                self.down = nn.Sequential(
                    conv(3, 16, 7), nn.InstanceNorm2d(16), nn.LeakyReLU(0.2), conv(16, 32, 3, 2)
                )
                self.blocks = nn.ModuleList(StyledConv() for _ in range(4))
                self.up = nn.Sequential(
                    conv(32, 16, 3), nn.LeakyReLU(0.2), conv(16, 3, 7), nn.Tanh()
                )

            def forward(self, face, identity):
                x = self.down(face)
                for block in self.blocks:
                    x = x + functional.relu(block(x, identity))
                return (self.up(functional.interpolate(x, scale_factor=2, mode="bilinear")) + 1) / 2

        return Generator(), inputs

    return exported("face_swap", make), inputs
