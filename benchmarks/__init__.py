"""Times jax_sparsered beside its fastest peers. Run ``python -m benchmarks --help``."""
