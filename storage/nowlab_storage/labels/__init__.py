"""Lab results and fault labels."""
