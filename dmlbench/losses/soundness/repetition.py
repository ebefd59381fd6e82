"""Do the same seeds give the same bits?"""

from dmlbench.losses.soundness.finding import Fault, Outcome
from dmlbench.losses.soundness.subject import Subject

# The outcome of a check that compares two calls, when not even equal calls agree.
NOT_CHECKED: Outcome = "trait", "not checked, as the loss does not repeat its results"


def repeatability(subject: Subject) -> Outcome:
    if subject.unrepeatable is not None:
        raise Fault(
            "two fresh losses differ although torch, NumPy and Python were seeded alike; is there an unseeded"
            " generator, or state that they share?",
            subject.unrepeatable,
        )
    traits = ["samples at random"] * subject.samples + ["keeps state between calls"] * subject.remembers
    if traits:
        return "trait", f"{' and '.join(traits)}; the same seeds give the same bits"
    return "ok", "the same inputs give the same bits"
