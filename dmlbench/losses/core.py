"""The autograd function that every loss runs on.

A loss is a function of one matrix of products, S. Forward forms S and has the loss turn it, in place and
without autograd, into dL/dS. Backward is then matrix products and the derivative of the normalisation.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from dmlbench.losses import checks
from dmlbench.losses.arrays import Array, Scalar, TorchArrays, arrays_for
from dmlbench.losses.pairs import Pairs
from dmlbench.losses.products import product


class PairLoss(nn.Module):
    """A loss on the similarities between the rows of a batch."""

    # False for a loss on raw products, which is then not invariant to the length of a row.
    normalizes = True
    # True if dL/dS is a symmetric matrix, which saves a product in backward.
    symmetric = False
    # False if the gradient holds part of the loss constant, and so differs from finite differences.
    exact_gradient = True

    def value_and_slope(self, pairs: Pairs) -> tuple[Scalar, Scalar]:
        """Return the loss and a factor, and leave `pairs.matrix` such that factor · matrix is dL/dS.

        The factor lets a loss divide by a count that is known only after its last block.
        """
        raise NotImplementedError

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        checks.batch(embeddings, labels)
        return _Fused.apply(self, _on_host(labels), _widened(embeddings), None)


class ProxyLoss(PairLoss):
    """A loss on the similarities between rows and one trainable proxy per class."""

    def __init__(self, num_classes: int, dim: int) -> None:
        super().__init__()
        shape = checks.count("num_classes", num_classes), checks.count("dim", dim)
        self.proxies = nn.Parameter(torch.randn(shape))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        checks.batch(embeddings, labels)
        proxies, classes = self.proxies, _on_host(labels)
        checks.proxies(embeddings, classes, proxies)
        if embeddings.dtype != proxies.dtype:
            common = torch.promote_types(embeddings.dtype, proxies.dtype)
            embeddings, proxies = embeddings.to(common), proxies.to(common)
        return _Fused.apply(self, classes, _widened(embeddings), _widened(proxies))


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: PairLoss, labels: Array, rows: Tensor, proxies: Tensor | None) -> Tensor:
        xp = arrays_for(rows)
        with _no_autocast(rows), np.errstate(all="ignore"):
            x = xp.view(rows.contiguous())
            row_scales = _scales(xp, x, loss.normalizes)
            z = xp.tensor(x * row_scales[:, None])
            # Zero, or NaN if any input is not finite. A hinge or a count could otherwise hide that.
            poison = 0 * xp.total(row_scales)
            if proxies is None:
                slope, proxy_scales = product(z, z.T), None
                matrix = xp.view(slope)
            else:
                # Proxies can be many, so their normalisation is folded into S instead of copying them.
                slope = product(z, proxies.contiguous().T)
                matrix = xp.view(slope)
                proxy_scales = _scales(xp, xp.view(proxies.contiguous()), loss.normalizes)
                poison += 0 * xp.total(proxy_scales)
                matrix *= proxy_scales
            xp.zero_nans_(matrix, poison)
            value, factor = loss.value_and_slope(Pairs(xp, matrix, labels, proxies is not None))
            if proxies is not None:
                matrix *= proxy_scales
            ctx.save_for_backward(rows, proxies, z, slope)
            ctx.state = xp, loss.normalizes, loss.symmetric, factor + poison, row_scales, proxy_scales
            return xp.tensor(value + poison)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        rows, proxies, z, slope = ctx.saved_tensors
        if torch.is_grad_enabled():
            with torch.no_grad():
                gradients = _gradients(ctx, upstream, proxies, z, slope)
            guarded = (g if g is None else _Final.apply(g, upstream, rows, proxies) for g in gradients)
            return None, None, *guarded
        return None, None, *_gradients(ctx, upstream, proxies, z, slope)


def _gradients(
    ctx: Any, upstream: Tensor, proxies: Tensor | None, z: Tensor, slope: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    xp, normalizes, symmetric, factor, row_scales, proxy_scales = ctx.state
    of_rows = of_proxies = None
    with _no_autocast(z), np.errstate(all="ignore"):
        factor = factor * xp.view(upstream)
        if ctx.needs_input_grad[2]:
            if proxies is not None:
                of_rows = product(slope, proxies.contiguous())
            elif symmetric:
                of_rows, factor = product(slope, z), 2 * factor
            else:
                of_rows = product(slope, z).add_(product(slope.T, z))
            gradient = xp.view(of_rows)
            if normalizes:
                # Moving along a row does not change its direction, so that part of the gradient goes.
                of_rows.addcmul_(z, xp.tensor(xp.row_dots(gradient, xp.view(z))[:, None]), value=-1)
            gradient *= (row_scales * factor)[:, None]
        if proxies is not None and ctx.needs_input_grad[3]:
            of_proxies = product(slope.T, z * xp.tensor(factor))
            if normalizes:
                along = xp.row_dots(xp.view(of_proxies), xp.view(proxies.contiguous())) * proxy_scales
                of_proxies.addcmul_(proxies, xp.tensor((along * proxy_scales)[:, None]), value=-1)
    return of_rows, of_proxies


class _Final(torch.autograd.Function):
    """Ties a gradient to what it depends on, so that differentiating it raises.

    torch's `once_differentiable` does not: it lets a gradient penalty count as a constant.
    """

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Tensor | None) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> NoReturn:
        raise RuntimeError("dmlbench's losses have no second derivative: their gradient is computed by hand.")


def _scales(xp: TorchArrays, x: Array, normalizes: bool) -> Array:
    """What to multiply each row by: 1/|x|, or 1 without normalising. NaN where |x|² is not finite."""
    squares = xp.row_dots(x, x)
    if not normalizes:
        return 0 * squares + 1
    squares = xp.zero_below_(squares, xp.tiny)
    return xp.divide(squares**0.5, squares)


def _widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def _on_host(labels: Tensor) -> Array:
    """Labels decide shapes and errors, so they are read on the CPU. Keep them there to spare a GPU the wait."""
    return labels.numpy(force=True).astype(np.int64, copy=False)


def _no_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    device = "cpu" if tensor.is_cpu else tensor.device.type
    return torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext()
