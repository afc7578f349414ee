"""Whole models: torchvision's families with seeded weights, and trained models from the hub."""

from frontends.torch.exports import cached, flat_arrays, save_program

# The smallest member of each family, and the side of its input.
TORCHVISION = {
    "alexnet": 64,
    "convnext_tiny": 64,
    "densenet121": 64,
    "efficientnet_b0": 64,
    "efficientnet_v2_s": 64,
    "googlenet": 64,
    "inception_v3": 139,
    "maxvit_t": 64,
    "mnasnet0_5": 64,
    "mobilenet_v2": 64,
    "mobilenet_v3_small": 64,
    "regnet_y_400mf": 64,
    "resnet18": 64,
    "resnext50_32x4d": 64,
    "shufflenet_v2_x0_5": 64,
    "squeezenet1_1": 64,
    "swin_t": 64,
    "swin_v2_t": 64,
    "vgg11": 32,
    "vit_b_32": 64,
    "r3d_18": 32,
    "deeplabv3_mobilenet_v3_large": 64,
    "fcn_resnet50": 48,
    "lraspp_mobilenet_v3_large": 64,
}
HUB = {
    "distilgpt2": "distilbert/distilgpt2",
    "all-MiniLM-L6-v2": "sentence-transformers/all-MiniLM-L6-v2",
    "dinov2-small": "facebook/dinov2-small",
    "whisper-tiny-encoder": "openai/whisper-tiny",
}


def vision_model(name):
    """A model and its input. Default statistics and zero-initialised layers would hide faults."""
    import torch
    import torchvision

    torch.manual_seed(0)
    side = TORCHVISION[name]
    options = {
        "googlenet": {"aux_logits": False, "init_weights": False},
        "inception_v3": {"aux_logits": False, "init_weights": False},
        "vit_b_32": {"image_size": side},
    }.get(name, {})
    if name.startswith(("deeplab", "fcn", "lraspp")):
        options = {"weights_backbone": None}
    if name == "maxvit_t":  # Its builder fixes a window that only a large input can hold.
        model = torchvision.models.MaxVit((side, side), 64, 2, [64, 128, 256], [1, 1, 1], 32, 0.0)
    else:
        model = torchvision.models.get_model(name, **options)
    shape = (3, 4, side, side) if name == "r3d_18" else (3, side, side)
    model.eval()
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            if key.endswith("layer_scale"):
                parameter.fill_(0.5)
            elif not parameter.any():
                parameter.normal_(std=0.05)
        for layer in model.modules():
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
                layer.momentum = 1.0
                layer.train()
        model(torch.randn(8, *shape))
    return model.eval(), torch.randn(1, *shape)


def torchvision_program(name):
    def make(path):
        model, x = vision_model(name)
        return save_program(path, model, {"input" if name.startswith("lraspp") else "x": x})

    return cached(name, "pt2", make)


def hub_program(name):
    def make(path):
        import torch
        import transformers

        torch.manual_seed(0)
        if name == "distilgpt2":
            model = transformers.AutoModelForCausalLM.from_pretrained(HUB[name])
            call = {"input_ids": torch.randint(0, 50257, (1, 12)), "use_cache": False}
            return save_program(path, model, call)
        model = transformers.AutoModel.from_pretrained(HUB[name])
        if name == "dinov2-small":
            return save_program(path, model, {"pixel_values": torch.randn(1, 3, 112, 112)})
        if name == "whisper-tiny-encoder":
            return save_program(path, model.encoder, {"input_features": torch.randn(1, 80, 3000)})
        calls = [
            {
                "input_ids": torch.randint(1000, 20000, (1, length)),
                "attention_mask": (torch.arange(length) < length - 2).long()[None],
            }
            for length in (16, 5, 40)
        ]
        length = {1: torch.export.Dim("length", min=2, max=512)}
        return save_program(path, model, *calls, dynamic_shapes=dict.fromkeys(calls[0], length))

    return cached(name, "pt2", make)


def save_bundle(path, program, cases):
    """Writes an ExecuTorch program as a bundle with these pairs of inputs and outputs."""
    from executorch.devtools import BundledProgram
    from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
    from executorch.devtools.bundled_program.serialize import (
        serialize_from_bundled_program_to_flatbuffer as serialize,
    )

    suite = MethodTestSuite("forward", [MethodTestCase(x, y) for x, y in cases])
    path.write_bytes(serialize(BundledProgram(program, [suite])))


def mobilenet_bundle():
    def make(path):
        import torch
        from executorch.exir import to_edge

        model, x = vision_model("mobilenet_v3_small")
        with torch.no_grad():
            cases = [((x,), (model(x),)), ((-x,), (model(-x),))]
            save_bundle(path, to_edge(torch.export.export(model, (x,))).to_executorch(), cases)
        return [(flat_arrays({"input": x}), flat_arrays(y)) for (x,), (y,) in cases]

    return cached("mobilenet_v3_bundle", "bpte", make)


def mobilenet_lowered_to_coreml():
    def make(path):
        import coremltools
        import torch
        from executorch.backends.apple.coreml.compiler import CoreMLBackend
        from executorch.backends.apple.coreml.partition import CoreMLPartitioner
        from executorch.exir import to_edge_transform_and_lower

        model, x = vision_model("mobilenet_v3_small")
        specs = CoreMLBackend.generate_compile_specs(
            compute_precision=coremltools.precision.FLOAT32,
            minimum_deployment_target=coremltools.target.iOS17,
        )
        with torch.no_grad():
            lowered = to_edge_transform_and_lower(
                torch.export.export(model, (x,)),
                partitioner=[CoreMLPartitioner(compile_specs=specs)],
            )
            path.write_bytes(lowered.to_executorch().buffer)
            return [(flat_arrays({"input": x}), flat_arrays(model(x)))]

    return cached("mobilenet_v3_coreml", "pte", make)
