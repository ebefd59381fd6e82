import pytest
import torch

from dmlbench.training import hardware


@pytest.mark.parametrize(
    ("flags", "expected"), [({"avx512_f": True}, "float32"), ({"avx512_bf16": True}, "bfloat16"), ({}, "float32")]
)
def test_bfloat16_is_chosen_only_where_the_cpu_has_it(monkeypatch, flags, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    assert hardware.choose_precision("auto", "cpu") == expected
    assert hardware.choose_precision("float32", "cpu") == "float32"


@pytest.mark.parametrize(("usable", "expected"), [(True, ["cuda:0", "cuda:2"]), (False, ["cpu"])])
def test_auto_takes_the_usable_gpus_of_one_model(monkeypatch, usable, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: usable)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "old" if device == "cuda:1" else "new")
    assert hardware.find_devices("auto") == expected
    assert hardware.find_devices(torch.device("cpu")) == ["cpu"]


def test_only_the_loss_may_use_an_operation_that_cannot_repeat(request):
    def unrepeatable(values):
        return values.clone().put_(torch.tensor([0]), torch.ones(1))

    request.addfinalizer(lambda: torch.set_deterministic_debug_mode("default"))
    torch.set_deterministic_debug_mode("error")
    weights = torch.ones(3, requires_grad=True)
    weights.register_hook(unrepeatable)
    with hardware.lenient_with_loss(embeddings := 2 * weights):
        with pytest.warns(UserWarning, match="deterministic"):
            value = (embeddings * unrepeatable(torch.ones(3))).sum()
        with pytest.raises(RuntimeError, match="deterministic"):
            value.backward()
