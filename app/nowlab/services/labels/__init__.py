"""Lab results and fault labels: entering them, training on them, scoring against them."""
