"""Compiles every kernel that `launch` would run for an H100, with no GPU, and prints what each uses as JSON."""

import json
import re
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from tests.kernels.cases import EVERYTHING, GATV2, operands
from torchgat.kernels.cuda import launch, support
from torchgat.kernels.operands import Operands, Options

# Between them these take both sides of every branch, and tiles of one lane up to several blocks of channels.
VARIANTS = [
    GATV2,
    EVERYTHING | {"additive": False, "edges": 9},
    {"heads": 8, "channels": 1, "values": 8, "dropout": 0.6, "edges": 9},
    {"heads": 4, "channels": 256, "edge_key": True, "edges": 9},
    {"heads": 1, "channels": 1, "receivers": 1, "senders": 1},
    EVERYTHING | {"channels": 16, "values": 16, "heads": 8, "edge_features": 32, "edges": 9},
    {"heads": 2, "channels": 1100, "edge_key": True, "edge_features": 3},
]


def compile_variants(variants):
    driver = mock.Mock()
    driver.get_current_target.return_value = GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(driver)
    compiled, run = {}, triton.JITFunction.run

    def compile_only(function, *arguments, **options):
        kernel = run(function, *arguments, **options | {"warmup": True})
        compiled[kernel.hash] = kernel

    with (
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch.object(support, "_runs_on", return_value=True),
    ):
        for variant in variants:
            arguments = operands(**{"edges": 600} | variant)
            inputs = Operands(*(arguments[name] for name in Operands._fields))
            call = inputs, Options(0.2, arguments["dropout"], torch.tensor([1, 2]))
            pooled, softmax = launch.forward(*call)
            launch.backward(pooled, pooled, softmax, *call, True)
    return list(compiled.values())


def resources(kernel):
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "kernel.cubin")
        binary.write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    atomics = len(re.findall(r"\b(atom|red)\.", kernel.asm["ptx"]))
    return {"name": kernel.name, "registers": registers, "spilled_bytes": stack, "atomics": atomics}


if __name__ == "__main__":
    print(json.dumps([resources(kernel) for kernel in compile_variants(VARIANTS)]))
