"""dlib's example for loss_metric: eight one-hot vectors, two to a class, through a linear layer to the plane."""

import torch

from dmlbench import losses

torch.manual_seed(0)
samples, labels = torch.eye(8), torch.arange(8) // 2
network, loss = torch.nn.Linear(8, 2), losses.create("threshold")
optimiser = torch.optim.SGD(network.parameters(), lr=0.1)
for _ in range(500):
    optimiser.zero_grad()
    loss(network(samples), labels).backward()
    optimiser.step()

first, second = torch.triu_indices(8, 8, 1)
said_same = torch.pdist(network(samples)) < loss.threshold
right = said_same == (labels[first] == labels[second])
print(f"{right.sum()} of {len(right)} pairs are judged rightly")
