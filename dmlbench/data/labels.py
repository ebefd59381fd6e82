"""Labels that look the same are the same, whichever program wrote them."""

import unicodedata


def respelt(labels: list[str]) -> list[str]:
    """macOS stores accents apart from their letters, and text copied from a page brings no-break spaces."""
    spellings = {label: unicodedata.normalize("NFC", label).replace("\xa0", " ") for label in set(labels)}
    return [spellings[label] for label in labels]
