"""What a version learned from, and the one comparison of that with what is stored now."""
