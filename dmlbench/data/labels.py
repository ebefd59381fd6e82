"""Labels that look the same are the same, whichever program wrote them."""

import unicodedata


def respelt(labels: list[str]) -> list[str]:
    """macOS stores accents apart, pages bring no-break spaces, and joined files keep their byte-order marks."""
    spellings = {
        label: unicodedata.normalize("NFC", label).replace("\xa0", " ").lstrip("\ufeff") for label in set(labels)
    }
    return [spellings[label] for label in labels]
