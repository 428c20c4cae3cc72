"""Compiles each Triton kernel with no GPU, and prints the bytes of its binary and of its shared memory."""

from itertools import product

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from lotnext_pyg.ops.cuda import ranking, softmax
from lotnext_pyg.ops.cuda.tiles import Tiling

KERNELS = (
    softmax.forward_kernel,
    softmax.row_grad_kernel,
    softmax.class_grad_kernel,
    ranking.rank_kernel,
    ranking.peak_kernel,
)


def compiled(kernel, width, capability):
    constants = Tiling.of(torch.empty(1, width), torch.empty(1, width)).constants
    types = dict.fromkeys(["N", "P", "D", "span"], "i32") | {
        "target": "*i64",
        "SIDE": "constexpr",
        "PADDED": "constexpr",
    }
    types |= {"out": "*i32"} if kernel is ranking.rank_kernel else {}
    # A launch tells the compiler what divides by 16, and that changes how loads are staged.
    unaligned = {"N", "P", "span", "SIDE", "PADDED"} | ({"D"} if width % 16 else set())
    aligned = [index for index, name in enumerate(kernel.arg_names) if name not in unaligned]
    source = ASTSource(
        kernel,
        {name: types.get(name, "*fp32") for name in kernel.arg_names},
        {name: constants.pop(name) for name in ("SIDE", "PADDED")},
        {(index,): [["tt.divisibility", 16]] for index in aligned},
    )
    result = triton.compile(source, GPUTarget("cuda", capability, 32), constants)
    return kernel.__name__, width, capability, len(result.asm["cubin"]), result.metadata.shared


for case in product(KERNELS, (20, 64, 256), (80, 86, 90)):
    print(*compiled(*case))
