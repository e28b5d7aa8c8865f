"""Lets any method learn from a lab that samples a mixed tank."""
