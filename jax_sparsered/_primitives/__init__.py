"""One JAX primitive for each engine, with its lowering and transformation rules."""
