from copy import deepcopy

import torch

from dmlbench.training.adam import Adam


def test_thirty_steps_equal_torchs_optimiser():
    torch.manual_seed(0)
    ours = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    theirs = deepcopy(ours)
    adam, oracle = (
        Adam(ours.named_parameters(), 0.02, 0.1),
        torch.optim.Adam(theirs.parameters(), 0.01, weight_decay=0.1),
    )
    for images in torch.randn(30, 2, 3, 5, 5):
        oracle.zero_grad()
        for model in (ours, theirs):
            model(images).square().sum().backward()
        adam.step(0.5)
        oracle.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-6)
