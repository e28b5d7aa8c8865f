"""Analysers beside the lab: the lab calibrates each, and they correct the model between results."""
