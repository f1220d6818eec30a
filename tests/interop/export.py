import io
import warnings

import onnx
import torch


def export(module, inputs, exporter="torchscript", opset=18, **settings):
    settings |= {"input_names": [f"x{i}" for i in range(len(inputs))], "opset_version": opset}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if exporter == "dynamo":
            return torch.onnx.export(
                module.eval(), tuple(inputs), verbose=False, **settings
            ).model_proto
        file = io.BytesIO()
        torch.onnx.export(
            module.eval(), tuple(inputs), file, dynamo=False, autograd_inlining=False, **settings
        )
    return onnx.load_from_string(file.getvalue())
