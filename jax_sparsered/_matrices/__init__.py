"""Matrices: a structure together with its values."""
