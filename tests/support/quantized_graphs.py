"""What the passes make of a quantized model, read from the graph's text form."""

import re
from dataclasses import dataclass

from support.cli import pippin

LAYERS = ("linear", "conv", "conv_transpose")


@dataclass
class Step:
    op: str
    operands: list  # Each a Step, an input's name, or a constant's type, such as "u4[8,32]".
    attributes: str

    @property
    def codes(self):
        """The type of the stored codes, if this step expands a weight."""
        assert self.op in ("dequantize", "depalettize"), self
        return self.operands[0]


class Optimized:
    def __init__(self, model):
        made = {}
        for line in pippin("inspect", model, "--ir").stdout.splitlines():
            if not (match := re.match(r"(%\d+) = (\w+)\((.*?)\)( @|  #|$)", line)):
                continue
            listed = re.sub(r" \{.*?\}", "", match[3]).split(", ")
            operands = [made.get(x, x) for x in listed if "=" not in x]
            made[match[1]] = Step(match[2], operands, ", ".join(x for x in listed if "=" in x))
        self.steps = list(made.values())
        self.ops = [step.op for step in self.steps]

    def all(self, *ops):
        return [step for step in self.steps if step.op in ops]

    def weights(self):
        """The codes of each layer's weight. Each must feed it directly, beside a plain bias."""
        layers = self.all(*LAYERS)
        assert all(re.fullmatch(r"b?f\d+\[\d+\]", x.operands[2]) for x in layers), layers
        return [layer.operands[1].codes for layer in layers]

    def quantizes(self):
        """The quantize of each layer's input, whose scale the dequantize must share."""
        found = []
        for layer in self.all(*LAYERS):
            dequantize = layer.operands[0]
            assert dequantize.op == "dequantize", layer
            codes = dequantize.operands[0]
            while codes.op in ("reshape", "transpose"):
                codes = codes.operands[0]
            assert codes.op == "quantize" and codes.operands[1:] == dequantize.operands[1:], layer
            found.append(codes)
        return found


def program_size(model):
    program = model.with_suffix(".pippin")
    pippin("compile", model, "-o", program, "--backend", "cpu", "--precision", "fp32")
    return program.stat().st_size
