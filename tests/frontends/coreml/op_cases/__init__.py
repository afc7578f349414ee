"""A case for each MIL operation. The judge is coremltools' own evaluation, or else PyTorch."""

from frontends.coreml.op_cases import arithmetic, images, layers, layout

FAMILIES = [
    layers.recurrent_layers,
    layers.suppression,
    arithmetic.elementwise,
    arithmetic.reductions,
    layers.convolutions,
    layers.pooling,
    layers.products_and_norms,
    layout.shapes,
    layout.slices,
    layout.generators,
    layout.indexing,
    images.resizing,
    images.sampling,
    arithmetic.compression,
    layout.control_flow,
]
CASES = [case for family in FAMILIES for case in family()]
