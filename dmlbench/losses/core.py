"""The autograd function that every loss runs on.

A loss is a function of one matrix of products, S. Forward forms S and has the loss turn it, in place and
without autograd, into dL/dS. Backward is then one product for the rows, and one for any proxies.
"""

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
    # True if dL/dS is a symmetric matrix, which saves adding its transpose.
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
        proxies: Tensor = self.proxies
        classes = _on_host(labels)
        checks.proxies(embeddings, classes, proxies)
        if embeddings.dtype != proxies.dtype:
            common = torch.promote_types(embeddings.dtype, proxies.dtype)
            embeddings, proxies = embeddings.to(common), proxies.to(common)
        return _Fused.apply(self, classes, _widened(embeddings), _widened(proxies))


class _Fused(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")
    def forward(ctx: Any, loss: PairLoss, labels: Array, rows: Tensor, proxies: Tensor | None) -> Tensor:
        xp = arrays_for(rows)
        x = xp.view(rows)
        row_scales, proxy_scales = _scales(xp, x, loss.normalizes), None
        z = xp.tensor(x * row_scales[:, None])
        slope = product(z, (z if proxies is None else proxies).T)
        matrix = xp.view(slope)
        # Zero, or NaN if any input is not finite. A hinge or a count could otherwise hide that.
        poison = 0 * xp.total(row_scales)
        if proxies is not None:
            # Proxies can be many, so their normalisation is folded into S instead of copying them.
            proxy_scales = _scales(xp, xp.view(proxies), loss.normalizes)
            poison += 0 * xp.total(proxy_scales)
            matrix *= proxy_scales
        xp.zero_nans_(matrix, poison)

        value, factor = loss.value_and_slope(Pairs(xp, matrix, labels, proxies is not None))

        # Make `slope` the matrix whose product with the other side is the gradient of z.
        if proxies is not None:
            matrix *= proxy_scales
        elif loss.symmetric:
            factor = 2 * factor
        else:
            xp.add_transpose_(matrix)
        ctx.save_for_backward(rows, proxies, z, slope)
        ctx.state = xp, loss.normalizes, factor + poison, row_scales, proxy_scales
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


@np.errstate(all="ignore")
def _gradients(
    ctx: Any, upstream: Tensor, proxies: Tensor | None, z: Tensor, slope: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    """Moving a row or a proxy along itself does not turn it, so normalising removes that part of a gradient."""
    xp, normalizes, factor, row_scales, proxy_scales = ctx.state
    factor = factor * xp.scalar(upstream)
    of_rows = of_proxies = None
    if ctx.needs_input_grad[2]:
        of_rows = product(slope, z if proxies is None else proxies)
        gradient = xp.view(of_rows)
        if normalizes:
            unit = xp.view(z)
            xp.subtract_scaled_rows_(gradient, unit, xp.row_dots(gradient, unit))
        gradient *= (row_scales * factor)[:, None]
    if proxies is not None and ctx.needs_input_grad[3]:
        of_proxies = product(slope.T, xp.tensor(xp.view(z) * factor))
        if normalizes:
            gradient, raw = xp.view(of_proxies), xp.view(proxies)
            xp.subtract_scaled_rows_(gradient, raw, xp.row_dots(gradient, raw) * proxy_scales * proxy_scales)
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
    """Contiguous, and in float32 or wider."""
    return (tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()).contiguous()


def _on_host(labels: Tensor) -> Array:
    """Labels decide shapes and errors, so they are read on the CPU. Keep them there to spare a GPU the wait."""
    return labels.numpy(force=True).astype(np.int64, copy=False)
