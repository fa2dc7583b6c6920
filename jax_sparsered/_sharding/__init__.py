"""Graphs that are split over a device mesh."""
