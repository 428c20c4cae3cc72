"""What all the GPU kernels share: a square tile of scores, with the width padded to a power of two."""

from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

_PROGRAMS = 1024  # enough to fill the largest GPUs several times over


@dataclass(frozen=True)
class Tiling:
    """Programs form a grid of row blocks by parts of the classes."""

    sizes: tuple[int, int, int]  # N, P, D
    constants: dict[str, int]
    blocks: int  # of rows
    tiles: int  # of classes
    span: int  # tiles to a part

    @classmethod
    def of(cls, x: Tensor, weight: Tensor) -> "Tiling":
        rows, width = x.shape
        classes = len(weight)
        side = 64 if width <= 64 else 32 if width <= 128 else 16
        blocks = triton.cdiv(rows, side)
        tiles = triton.cdiv(classes, side)
        constants = {"SIDE": side, "PADDED": max(16, triton.next_power_of_2(width))}
        return cls(
            (rows, classes, width),
            constants,
            blocks,
            tiles,
            triton.cdiv(tiles, triton.cdiv(_PROGRAMS, blocks)),
        )

    @property
    def parts(self) -> int:
        return int(triton.cdiv(self.tiles, self.span))


@triton.jit
def block(number: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    """The indices of the block with this number."""
    return number * SIDE + tl.arange(0, SIDE)


@triton.jit
def load_rows(
    matrix: tl.tensor, rows: tl.tensor, count: tl.tensor, width: tl.tensor, PADDED: tl.constexpr
) -> tl.tensor:
    """These rows of a matrix, with zeros past its edges."""
    columns = tl.arange(0, PADDED)
    inside = (rows[:, None] < count) & (columns[None, :] < width)
    return tl.load(matrix + rows[:, None].to(tl.int64) * width + columns[None, :], inside, 0.0)


@triton.jit
def store_rows(
    matrix: tl.tensor,
    values: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    PADDED: tl.constexpr,
) -> None:
    """Write these rows of a matrix, within its edges."""
    columns = tl.arange(0, PADDED)
    inside = (rows[:, None] < count) & (columns[None, :] < width)
    tl.store(matrix + rows[:, None].to(tl.int64) * width + columns[None, :], values, inside)


@triton.jit
def product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """The matrix product of two tiles."""
    # Three TF32 products give float32's accuracy on the tensor cores.
    return tl.dot(a, b, input_precision="tf32x3")


@triton.jit
def score_tile(
    x_block: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    classes: tl.tensor,
    P: tl.tensor,
    D: tl.tensor,
    PADDED: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The scores, ``-inf`` past the last class, and the weights."""
    weights = load_rows(weight, classes, P, D, PADDED)
    biases = tl.load(bias + classes, classes < P, float("-inf"))
    return product(x_block, tl.trans(weights)) + biases[None, :], weights
