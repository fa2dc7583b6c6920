"""Immutable pytrees of integers that say which entries exist."""
