"""Every use of torch's private names, each with its reason."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def add_scaled_inplace(tensors: Sequence[Tensor], increments: Sequence[Tensor], factor: float) -> None:
    """Add `factor` times each increment to its tensor. A loop over `Tensor.add_` would launch a GPU kernel for each."""
    torch._foreach_add_(list(tensors), list(increments), alpha=factor)


def has_hooks(module: nn.Module) -> bool:
    """Return whether `module` itself has a forward or backward hook. No public method lists hooks."""
    return bool(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    )


def cpu_supports_bfloat16() -> bool:
    """Return whether the CPU has AVX-512 BF16.

    The public `torch.cpu.get_capabilities` is recent, and is untested with the oldest supported version of torch.
    """
    return bool(torch.cpu._is_avx512_bf16_supported())
