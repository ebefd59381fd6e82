"""A user's code as plain data, so that it can be hashed, and sent to a worker on any machine."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Source:
    """One module. A package has a `folder`, and one without __init__.py no `text`."""

    file: str
    text: bytes
    folder: str | None = None


@dataclass(frozen=True)
class Plugin:
    """`attribute` of `module`, or else an object that was `pickled`.

    `sources` are the local modules that it imports, found in `roots`. `ours` says whether one imports dmlbench.
    """

    module: str = ""
    attribute: str = ""
    pickled: bytes = field(default=b"", repr=False)
    roots: tuple[str, ...] = ()
    sources: dict[str, Source] = field(default_factory=dict, repr=False)
    ours: bool = False
    fingerprint: str = ""
