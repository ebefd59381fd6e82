"""Adam, through torch's functional form: `torch.optim.Adam` imports the compiler, a second in every worker."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    """One group of parameters. `state` is what a checkpoint must hold."""

    def __init__(self, parameters: Iterable[tuple[str, nn.Parameter]], rate: float, weight_decay: float) -> None:
        self._parameters, self._rate, self._weight_decay = dict(parameters), rate, weight_decay
        self.state: dict[str, Tensor] = {}
        for name, parameter in self._parameters.items():
            self.state[f"{name}/mean"] = torch.zeros_like(parameter)
            self.state[f"{name}/square"] = torch.zeros_like(parameter)
            self.state[f"{name}/step"] = torch.zeros((), device=parameter.device)

    @torch.no_grad()
    def step(self, rate_factor: float) -> None:
        """Apply the gradients, and clear them."""
        gradients = {name: own.grad for name, own in self._parameters.items() if own.grad is not None}
        parameters: list[Tensor] = [self._parameters[name] for name in gradients]
        means, squares, steps = (
            [self.state[f"{name}/{kind}"] for name in gradients] for kind in ("mean", "square", "step")
        )
        adam(
            parameters,
            list(gradients.values()),
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._rate * rate_factor,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for parameter in parameters:
            parameter.grad = None
