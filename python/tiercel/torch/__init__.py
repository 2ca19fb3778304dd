"""Runs PyTorch modules on Tiercel, for inference. It needs `pip install tiercel[torch]`.

>>> fast = tiercel.torch.compile(module, (example,), precision="fp16")
>>> fast = torch.compile(module, backend="tiercel", options={"precision": "fp16"})
"""

import torch

from tiercel.torch._backend import backend
from tiercel.torch._module import CompiledModule, compile, load

__all__ = ["CompiledModule", "backend", "compile", "load"]

# An installed package is found by its entry point, which PyTorch then registers itself.
if "tiercel" not in torch.compiler.list_backends(exclude_tags=()):
    torch._dynamo.register_backend(backend, name="tiercel")
