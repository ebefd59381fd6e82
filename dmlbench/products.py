"""Matrix products, by the quickest route that torch has for their size and device."""

import torch
from torch import Tensor

# The operator behind torch.compile's CPU linear layers. On AMD processors it is twice as fast as torch.mm,
# and it shares torch's thread pool, where NumPy's product would start a second one that competes for cores.
_ONEDNN = getattr(torch.ops.mkldnn, "_linear_pointwise", None) if torch.backends.mkldnn.is_available() else None
# Under this many multiplications, oneDNN's set-up costs more than it saves.
_ONEDNN_FROM = 2**20


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right, as a new contiguous matrix in their own precision."""
    device = "cpu" if left.is_cpu else left.device.type
    if torch.is_autocast_enabled(device):
        with torch.autocast(device, enabled=False):
            return product(left, right)
    large = left.numel() * right.shape[1] >= _ONEDNN_FROM
    if large and _ONEDNN is not None and device == "cpu" and left.dtype == torch.float32:
        return _ONEDNN.default(left, right.T, None, "none", [], "")
    return torch.mm(left, right)
