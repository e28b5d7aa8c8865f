"""Every older result as one short row, from which just-in-time members pick their neighbours."""
