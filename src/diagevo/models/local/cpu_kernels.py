"""Faster linear layers for decoding on x86 CPUs."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch


def _linear(layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    if inputs.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return torch.nn.functional.linear(inputs, layer.weight, layer.bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, layer.weight, layer.bias, "none", [], "")


@contextmanager
def onednn_linears(model: torch.nn.Module) -> Iterator[None]:
    """Use oneDNN, which beats PyTorch's default on the few rows of a decoding step. It has no gradient."""
    available = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")
    layers = [
        layer
        for layer in (model.modules() if available else ())
        if type(layer) is torch.nn.Linear and layer.weight.is_cpu and "forward" not in vars(layer)
    ]
    for layer in layers:
        vars(layer)["forward"] = partial(_linear, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]
