"""Does the loss teach a linear map to find classes that noise hides, without collapsing?"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dmlbench.config.settings import COLLAPSE_DISTANCE
from dmlbench.losses.soundness.batches import DIM, Batch
from dmlbench.losses.soundness.finding import Fault, Outcome
from dmlbench.losses.soundness.subject import Subject, trained

_CLASSES, _PER_CLASS, _STEPS, _RATE = 6, 4, 200, 0.05
# Each class has an input of its own; the other inputs are louder, and pure noise.
_QUIET, _LOUD, _LOUD_INPUTS = 0.1, 0.7, 6
_LEAST_GAIN = 0.15


def learning(subject: Subject) -> Outcome:
    generator, loss = torch.Generator().manual_seed(0), subject.fresh()
    noise = torch.tensor([_QUIET] * _CLASSES + [_LOUD] * _LOUD_INPUTS + [0])

    def draw(per_class: int) -> tuple[Tensor, Tensor]:
        labels = torch.arange(_CLASSES).repeat_interleave(per_class)
        inputs = torch.eye(len(noise))[labels] + noise * torch.randn(len(labels), len(noise), generator=generator)
        inputs[:, -1] = 1  # The bias, which is the way to a collapse.
        return inputs, labels

    weights = torch.randn(len(noise), DIM, generator=generator) / (2 * DIM) ** 0.5
    held_out, classes = draw(20)
    before = _precision(held_out @ weights, classes)
    for step in range(_STEPS):
        inputs, labels = draw(_PER_CLASS)
        batch = Batch((inputs @ weights).round(decimals=4), labels)
        try:
            _, of_rows, of_parameters = subject.run(batch, loss, step)
        except Fault as fault:
            raise Fault(f"at step {step + 1} of training: {fault}", batch) from fault
        # Steps of a set length, so that the scale of the loss does not matter.
        learned = [weights, *trained(loss).values()]
        for tensor, slopes in zip(learned, [inputs.T @ of_rows, *of_parameters], strict=True):
            unit = normalize(slopes.double().flatten(), dim=0, eps=1e-30).view_as(slopes)
            tensor.data -= _RATE * (1 - step / _STEPS) * slopes.numel() ** 0.5 * unit

    embeddings, last = held_out @ weights, "# The last batch of training."
    after, spread = _precision(embeddings, classes), float(torch.pdist(normalize(embeddings)).mean())
    scores = f"R-precision on a toy problem goes from {before:.0%} to {after:.0%} in {_STEPS} steps"
    if spread < COLLAPSE_DISTANCE:
        raise Fault(f"collapses: training on a toy problem leaves a mean distance of {spread:.1e}", batch, last)
    if after < before + _LEAST_GAIN:
        raise Fault(f"does not learn: {scores}; is the loss constant, or its sign wrong?", batch, last)
    return "ok", f"{scores}, at a mean distance of {spread:.2f}"


def _precision(embeddings: Tensor, labels: Tensor) -> float:
    """R-precision, by cosine or by Euclidean distance, whichever is better: the loss may not normalise."""
    same = (labels[:, None] == labels).float()
    shares = []
    for rows in embeddings.double(), normalize(embeddings.double()):
        nearest = torch.cdist(rows, rows).fill_diagonal_(torch.inf).argsort(1)[:, : int(same[0].sum()) - 1]
        shares.append(float(same.gather(1, nearest).mean()))
    return max(shares)
