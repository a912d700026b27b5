"""Define the precision policies.

The trunk's tensors and weights take the policy's dtype; sums, softmaxes and norms inside a kernel, the embeddings
before they are stored, all geometry and all scores are fp32.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Precision:
    name: str
    torch_name: str
    itemsize: int
    narrow_range: bool = False

    @property
    def dtype(self) -> "torch.dtype":
        import torch  # Planning needs only the sizes, and is quicker without it.

        return getattr(torch, self.torch_name)

    def factor_scale(self, terms: int) -> float:
        """Return what to multiply both factors by, so that a sum of `terms` products stays in range.

        It turns the sum into about a mean. A power of two adds no rounding, and no chunk size enters.
        """
        return 2.0 ** -math.ceil(math.log2(terms) / 2) if self.narrow_range else 1.0


PRECISIONS = {
    "bf16": Precision("bf16", "bfloat16", 2),
    "fp16": Precision("fp16", "float16", 2, narrow_range=True),
    "fp32": Precision("fp32", "float32", 4),
}


@contextmanager
def full_precision_products() -> Iterator[None]:
    """Keep cuBLAS and oneDNN from TF32, bf16 and 16-bit partial sums, whatever the calling program has set."""
    import torch

    cublas, onednn = torch.backends.cuda.matmul, torch.backends.mkldnn
    strict = [
        (cublas, "fp32_precision", "ieee"),
        (cublas, "allow_fp16_reduced_precision_reduction", False),
        (cublas, "allow_bf16_reduced_precision_reduction", False),
        (cublas, "allow_fp16_accumulation", False),
        (onednn.matmul, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
        (onednn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
    ]
    previous = [(library, name, getattr(library, name)) for library, name, _ in strict]
    try:
        for setting in strict:
            setattr(*setting)
        yield
    finally:
        for setting in previous:
            setattr(*setting)
