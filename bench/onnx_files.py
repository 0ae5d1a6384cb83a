"""Four real ONNX models, downloaded or exported from PyTorch once, with inputs for them."""

import importlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensord-dev/models"
Inputs = dict[str, Any]


def download(file: str, target: Path) -> None:
    hub = importlib.import_module("huggingface_hub")
    shutil.copy(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), target)


def export(module: Any, inputs: Inputs, free_axes: Sequence[int], target: Path) -> None:
    import torch

    torch.onnx.export(
        module.eval(),
        tuple(map(torch.from_numpy, inputs.values())),
        target,
        input_names=list(inputs),
        dynamic_shapes=[dict.fromkeys(free_axes, torch.export.Dim.AUTO)] * len(inputs),
        verbose=False,
    )


def export_resnet(target: Path) -> None:
    resnet = importlib.import_module("timm").create_model("resnet18.a1_in1k", pretrained=True)
    export(resnet, images(2), [0], target)


def export_gpt2(target: Path) -> None:
    import torch

    kind = importlib.import_module("transformers").GPT2LMHeadModel
    logits = torch.nn.Module()
    logits.gpt2 = kind.from_pretrained("openai-community/gpt2", use_cache=False)
    logits.forward = lambda ids, mask: logits.gpt2(ids, attention_mask=mask).logits
    export(logits, tokens(2, 9), [0, 1], target)


def images(batch: int) -> Inputs:
    return {"images": np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)}


def tokens(batch: int, length: int) -> Inputs:
    """The last quarter of each sentence but the first is padding."""
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length * 3 // 4 :] = 0
    return {"input_ids": ids, "attention_mask": mask}


def sentences(batch: int, length: int) -> Inputs:
    return {**tokens(batch, length), "token_type_ids": np.zeros((batch, length), np.int64)}


@dataclass
class Model:
    name: str
    write: Callable[[Path], None]
    inputs: Callable[..., Inputs]
    sizes: Sequence[Sequence[int]]
    # Of the error's norm over the result's, beside ONNX Runtime.
    tolerance: float = 1e-5

    @property
    def folder(self) -> Path:
        """It holds this model alone, in Triton's layout."""
        return CACHE / self.name

    @property
    def file(self) -> Path:
        return self.folder / self.name / "1/model.onnx"

    def fetch(self) -> None:
        """In another process, whose path lacks this folder: transformers has its own `kernels`."""
        if not self.file.exists():
            command = [sys.executable, "-P", __file__, self.name]
            subprocess.run(command, stdout=sys.stderr, check=True)


SENTENCES = (1, 16), (1, 128), (8, 128), (32, 64)
MODELS = [
    Model("MiniLM", partial(download, "model.onnx"), sentences, SENTENCES),
    # Rounding can move an activation by a whole step, and that spreads through the layers. The
    # tolerance is this model's own distance from the float32 one.
    Model("MiniLM-int8", partial(download, "model_quantized.onnx"), sentences, SENTENCES, 0.2),
    Model("ResNet-18", export_resnet, images, [(1,), (4,), (16,)]),
    Model("GPT-2", export_gpt2, tokens, [(1, 16), (1, 128), (4, 64)]),
]


if __name__ == "__main__":
    (model,) = (each for each in MODELS if each.name == sys.argv[1])
    unfinished = model.file.parent.with_name(".unfinished")
    unfinished.mkdir(parents=True, exist_ok=True)
    model.write(unfinished / model.file.name)
    unfinished.rename(model.file.parent)
