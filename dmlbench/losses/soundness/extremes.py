"""Are the results finite: on ordinary batches, on degenerate ones, and in half precision?"""

import torch
from torch.nn.parameter import is_lazy

from dmlbench.errors import InputError
from dmlbench.losses.soundness import batches
from dmlbench.losses.soundness.batches import Batch
from dmlbench.losses.soundness.finding import Fault, Outcome, Raised
from dmlbench.losses.soundness.subject import Subject, gap

_LARGE_GRADIENT = 1e4
_LARGE = 128


def ordinary_batches(subject: Subject) -> Outcome:
    try:
        return _small_batches(subject)
    except Raised as fault:
        large = batches.clustered((_LARGE // 8,) * 8, dim=_LARGE)
        try:
            subject.run(large, subject.fresh(dim=_LARGE))
        except Fault:
            raise fault from None
        raise InputError(
            f"The loss works on {_LARGE} rows of {_LARGE} dimensions, but the checks need it to take 12 rows of"
            f" {batches.DIM}, where it {fault}. Verify it with arguments that fit those."
        ) from None


def _small_batches(subject: Subject) -> Outcome:
    for batch in batches.balanced():
        loss = subject.fresh()
        built_with = {name for name, parameter in loss.named_parameters() if not is_lazy(parameter)}
        subject.run(batch, loss)
        if late := sorted(dict(loss.named_parameters()).keys() - built_with):
            raise Fault(f"makes {', '.join(late)} when it is called, too late for the optimiser", batch)
    return "ok", "the value and the gradient are finite"


def degenerate_batches(subject: Subject) -> Outcome:
    faults, steepest, tried = {}, {}, batches.degenerate()
    for name, batch in tried.items():
        try:
            steepest[name] = max(float(part.abs().max()) for part in subject.run(batch).parts[1:])
        except Fault as fault:
            faults[name] = fault
    if faults:
        first, *others = faults
        also = f" (fails also on: {', '.join(others)})" if others else ""
        raise Fault(f"{first}: {faults[first]}{also}", faults[first].batch)
    traits = []
    if large := [name for name, size in steepest.items() if size >= _LARGE_GRADIENT]:
        traits.append(f"the gradient is finite, but reaches {max(steepest.values()):.0e} on: {', '.join(large)}")
    rows, labels = batches.balanced()[0]
    if not subject.works_on(Batch(rows, labels.int())):
        traits.append("does not take int32 labels")
    return ("trait", "; ".join(traits)) if traits else ("ok", f"all {len(tried)} give a finite value and gradient")


def half_precision(subject: Subject) -> Outcome:
    """Rows in half precision and under autocast, as mixed-precision training gives them."""
    traits = []
    for dtype in torch.bfloat16, torch.float16:
        name, batch = str(dtype).removeprefix("torch."), batches.balanced()[0].to(dtype)
        try:
            value = subject.run(batch).value
        except Fault as fault:
            # torch lacks many operations in half precision, and float16 cannot hold constants such as 1e-12 or 1e9.
            if not _is_refusal(fault) and dtype == torch.bfloat16:
                raise Fault(f"in {name}: {fault}", batch, _under_autocast(batch)) from fault
            traits.append(f"needs its input cast up from {name} ({fault})")
            continue
        if (error := gap(value, subject.run(batch.to(torch.float32)).value)) > 1e-6:
            traits.append(f"the value is off by {error:.1e} of itself in {name}")
        if dtype == torch.float16:
            _long_rows(subject, batch)
    return ("trait", "; ".join(traits)) if traits else ("ok", "gives the value that float32 does")


def _long_rows(subject: Subject, short: Batch) -> None:
    """Entries near 300 fit in float16, but their squares do not. That must not matter to a loss that normalises."""
    long = Batch(short.rows * 512, short.labels)
    if gap(*(subject.run(batch.to(torch.float32)).value for batch in (short, long))) > 1e-3:
        return
    try:
        got, expected = subject.run(long).value, subject.run(short).value
        if gap(got, expected) > 0.05:
            raise Fault(f"the value is {got:.4g}, but {expected:.4g} for the same rows at unit length", long)
    except Fault as fault:
        raise Fault(f"in float16 near 300: {fault}", long, _under_autocast(long)) from fault


def _is_refusal(fault: Fault) -> bool:
    words = ("bfloat16", "dtype", "scalar type", "scalartype")
    return isinstance(fault, Raised) and any(word in str(fault.__cause__).lower() for word in words)


def _under_autocast(batch: Batch) -> str:
    return f'# Call the loss under torch.autocast("cpu", {batch.rows.dtype}).'
