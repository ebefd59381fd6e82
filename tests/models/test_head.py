import pytest
import torch
from torch.nn.functional import linear

from dmlbench.models.head import Head


@pytest.mark.parametrize(("rows", "width", "dim"), [(3, 5, 2), (64, 515, 67)])
def test_value_and_gradients_are_those_of_a_linear_layer(rows, width, dim):
    torch.manual_seed(0)
    head, features, upstream = Head(width, dim), torch.randn(rows, width, requires_grad=True), torch.randn(rows, dim)
    ours, theirs = (
        (output, *torch.autograd.grad(output, [features, *head.parameters()], upstream))
        for output in (head(features), linear(features, head.weight, head.bias))
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
