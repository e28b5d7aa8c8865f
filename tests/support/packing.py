"""Packs a store at sizes that give a small history many blocks."""

from unittest.mock import patch

from nowlab.services.ingest.packing import pack_history
from nowlab_storage.historian import packing


def small_blocks(kept=4, rows=32):
    return patch.multiple(packing, KEPT_ROWS=kept, BLOCK_ROWS=rows)


def pack(database, **sizes):
    """Returns the number of transactions that it took."""
    with small_blocks(**sizes):
        return len(list(pack_history(database)))
