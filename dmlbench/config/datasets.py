"""The text that names a dataset: NAME, or NAME=PATH."""


def split_dataset(entry: str) -> tuple[str, str]:
    """The name, and the path or nothing."""
    name, _, path = entry.partition("=")
    return name.strip(), path.strip()


def dataset_name(entry: str) -> str:
    return split_dataset(entry)[0]
