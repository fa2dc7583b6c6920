"""Every public function and layer, beside the plain JAX that a user would write instead."""
