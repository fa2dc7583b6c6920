"""Graph attention."""

from jax_sparsered._primitives.scores import composed_attention as attend

__all__ = ["attend"]
