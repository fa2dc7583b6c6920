"""Trains a classifier, prunes its hidden layer to an eighth of its blocks, and trains it again."""

from typing import Any, NamedTuple

import common
import jax
import numpy as np
import optax

import jax_sparsered as sparsered

FEATURES, HIDDEN, CLASSES, BATCH = 256, 512, 10, 256
BLOCK, DENSITY = 16, 1 / 8
ADAM = optax.adam(3e-3)

type Parameters = dict[str, Any]


class Samples(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def generate(size: int = 40 * BATCH) -> tuple[Samples, Samples]:
    """Training and test samples. A class is four noisy clusters."""
    rng = np.random.default_rng(0)
    centres = 0.4 * rng.normal(size=(4 * CLASSES, FEATURES))
    clusters = rng.integers(len(centres), size=size)
    x = (centres[clusters] + rng.normal(size=(size, FEATURES))).astype(np.float32)
    y, split = clusters % CLASSES, size * 4 // 5
    return Samples(x[:split], y[:split]), Samples(x[split:], y[split:])


def initialize(seed: int) -> Parameters:
    keys, normal = jax.random.split(jax.random.key(seed)), jax.nn.initializers.lecun_normal()
    return {
        "hidden": normal(keys[0], (FEATURES, HIDDEN)),
        "bias": np.zeros(HIDDEN, np.float32),
        "output": normal(keys[1], (HIDDEN, CLASSES)),
    }


def prune(weight: jax.Array) -> sparsered.BSR:
    """Keeps the blocks with the largest norms."""
    blocks = np.asarray(weight).reshape(FEATURES // BLOCK, BLOCK, HIDDEN // BLOCK, BLOCK)
    norms = np.linalg.norm(blocks, axis=(1, 3), keepdims=True)
    kept = blocks * (norms > np.quantile(norms, 1 - DENSITY))
    return sparsered.BSR.from_dense(kept.reshape(weight.shape), (BLOCK, BLOCK))


def predict(parameters: Parameters, pattern: sparsered.BSR | None, x: np.ndarray) -> jax.Array:
    """Once pruned, the layer's parameter is the matrix's ``data``, and so is its gradient."""
    weight = parameters["hidden"] if pattern is None else pattern.with_data(parameters["hidden"])
    return jax.nn.relu(x @ weight + parameters["bias"]) @ parameters["output"]


@jax.jit
def train_step(
    parameters: Parameters, state: optax.OptState, pattern: sparsered.BSR | None, batch: Samples
) -> tuple[Parameters, optax.OptState, jax.Array]:
    def loss_of(parameters: Parameters) -> jax.Array:
        logits = predict(parameters, pattern, batch.x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch.y).mean()

    loss, gradients = jax.value_and_grad(loss_of)(parameters)
    updates, state = ADAM.update(gradients, state)
    return optax.apply_updates(parameters, updates), state, loss


def fit(
    parameters: Parameters, pattern: sparsered.BSR | None, data: Samples, epochs: int
) -> Parameters:
    state = ADAM.init(parameters)

    def epoch() -> list[jax.Array]:
        nonlocal parameters, state
        losses = []
        for start in range(0, len(data.y), BATCH):
            batch = Samples(*(array[start : start + BATCH] for array in data))
            parameters, state, loss = train_step(parameters, state, pattern, batch)
            losses.append(loss)
        return losses

    common.run_epochs(epochs, epoch)
    return parameters


def accuracy(parameters: Parameters, pattern: sparsered.BSR | None, data: Samples) -> float:
    return float(np.mean(np.argmax(jax.jit(predict)(parameters, pattern, data.x), 1) == data.y))


if __name__ == "__main__":
    options = common.parse_options(__doc__, epochs=10)
    train, test = generate()
    parameters = fit(initialize(options.seed), None, train, options.epochs)
    print(f"dense: {accuracy(parameters, None, test):.3f}")
    pattern = prune(parameters["hidden"])
    parameters["hidden"] = pattern.data
    print(f"pruned to {len(pattern.data)} blocks: {accuracy(parameters, pattern, test):.3f}")
    parameters = fit(parameters, pattern, train, options.epochs)
    print(f"test accuracy: {accuracy(parameters, pattern, test):.3f}")
