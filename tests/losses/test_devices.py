"""The losses away from the CPU."""

import pytest
import torch

from tests.losses.support import assert_same, clustered, outputs

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_only_transport_reads_from_the_device(variant, monkeypatch):
    """Meta tensors hold no data, so whatever would wait for a GPU raises here."""
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: False)
    x, labels = clustered((5, 1, 7), dtype=torch.float32)
    if variant.name == "ot_contrastive":
        with pytest.raises(NotImplementedError, match="meta tensor"):
            variant.run(x.to("meta"), labels)
    else:
        value, of_rows, *_ = variant.run(x.to("meta"), labels)
        assert (value.is_meta, value.shape, of_rows.shape) == (True, (), x.shape)


@needs_cuda
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-7), (torch.float32, 1e-4)])
def test_cuda_equals_cpu(variant, dtype, tolerance):
    x, labels = clustered((5, 1, 7, 2, 4), dtype=dtype)
    got = variant.run(x.cuda(), labels.cuda())
    assert all(part.is_cuda for part in got)
    assert_same(got, variant.run(x, labels), tolerance)


@needs_cuda
def test_cuda_repeats_its_bits(variant, deterministic, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    x, labels = clustered((90, 40, 200, 3), dim=32, dtype=torch.float32, spread=3)
    with torch.autocast("cuda", torch.float16):
        first = variant.run(x.cuda(), labels)
    assert_same(variant.run(x.cuda(), labels), first, 0)


@needs_cuda
def test_cuda_nan_comes_out(variant):
    x, labels = clustered(dtype=torch.float32)
    x[2, 0] = torch.nan
    assert variant.run(x.cuda(), labels)[0].isnan()


@needs_cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_cuda_does_not_wait(variant):
    if variant.name == "ot_contrastive":
        pytest.skip("the plan is solved on the CPU")
    x, labels = clustered(dtype=torch.float32)
    x = x.cuda()
    loss = variant.create(x)
    torch.cuda.set_sync_debug_mode("error")
    try:
        value, *_ = outputs(loss, x, labels, *loss.parameters())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert value.isfinite()
