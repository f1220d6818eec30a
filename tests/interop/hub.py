"""Models from the Hugging Face hub, cut to two layers and exported with PyTorch's defaults."""

import torch
import transformers

from tests.interop.export import export


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names, **settings):
        super().__init__()
        self.model, self.names, self.settings = model, names, settings

    def forward(self, first, second=None):
        return self.model(**dict(zip(self.names, (first, second), strict=False)), **self.settings)[
            0
        ]


def _text():
    mask = torch.ones(2, 9, dtype=torch.long)
    mask[1, 6:] = 0
    return {"input_ids": torch.randint(5, 1000, (2, 9)), "attention_mask": mask}


MODELS = {
    "vit": ("google/vit-base-patch16-224", lambda: {"pixel_values": torch.randn(2, 3, 224, 224)}),
    "bert": ("google-bert/bert-base-uncased", _text),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", _text),
}


def exported(name):
    """The model with an open batch, and an open length if it reads text, and its feeds."""
    torch.manual_seed(0)
    repository, draw = MODELS[name]
    inputs = draw()
    source = transformers.AutoModel.from_pretrained(
        repository, num_hidden_layers=2, dtype=torch.float32
    )
    source.config.use_cache = False
    axes = [
        dict.fromkeys(range(1 + (x.ndim == 2)), torch.export.Dim.DYNAMIC) for x in inputs.values()
    ]
    module = FirstOutput(source, list(inputs))
    model = export(module, list(inputs.values()), "dynamo", None, dynamic_shapes=axes)
    return model, {f"x{index}": x.numpy() for index, x in enumerate(inputs.values())}
