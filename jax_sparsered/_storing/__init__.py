"""Structures on their way to another process: stored forms, pickles and exported programs."""
