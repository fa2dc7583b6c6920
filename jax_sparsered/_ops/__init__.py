"""The operations, as compositions of primitives."""
