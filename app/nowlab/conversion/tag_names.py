"""The one rule by which two spellings name the same tag."""

import re
import unicodedata
from functools import lru_cache

_SPACE = re.compile(r"\s")


def tag_key(name: str) -> str:
    """Returns the form in which tag names are compared.

    Letter case, outer spaces, the kind of space and the way an accent is encoded do not count.

    Characters that look different stay different, so "T2" and "T²" are two tags.
    """
    folded = unicodedata.normalize("NFD", name).casefold()
    return _SPACE.sub(" ", unicodedata.normalize("NFC", folded)).strip()


@lru_cache(maxsize=16)
def numbered_channels(spectrum: str, count: int) -> tuple[str, ...]:
    """Returns the tag names `spectrum[0]`, `spectrum[1]`, ... for `count` unnamed channels."""
    return tuple(f"{spectrum}[{place}]" for place in range(count))
