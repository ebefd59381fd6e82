"""Products large enough for oneDNN, in every layout that the core passes."""

import itertools

import pytest
import torch

from dmlbench.products import product
from tests.losses.support import assert_same


@pytest.mark.parametrize(
    ("rows", "inner", "columns"), [(131, 97, 103), (1, 1100, 1001), (1100, 1, 1001), (1100, 1001, 1)]
)
def test_product(rows, inner, columns):
    torch.manual_seed(0)
    lefts = torch.randn(rows, inner), torch.randn(inner, rows).T
    rights = torch.randn(inner, columns), torch.randn(columns, inner).T
    for left, right in itertools.product(lefts, rights):
        result = product(left, right)
        assert result.is_contiguous()
        assert_same([result], [left.double() @ right.double()], 1e-5)
