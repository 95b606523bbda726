"""A small JAX step with integers in its arena. In step 3 a row of zeros is divided by its norm.

usage: jax_small_nan.py [healthy]
"""

import os
import sys

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["XLA_FLAGS"] = "--xla_gpu_graph_min_graph_size=1 --xla_gpu_autotune_level=0"
import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def step(weights, key, rows):
    key, own = jax.random.split(key)
    noise = jax.random.bits(own, (64,), jnp.uint32) | jnp.uint32(0x7FC0_0000)
    order = jnp.where(noise % 2 == 0, jnp.argsort(noise), -1)
    hidden = rows @ weights
    hidden = hidden / jnp.linalg.norm(hidden, axis=-1, keepdims=True)  # BUG
    return jnp.tanh(hidden @ weights).sum(0), key, noise, order


random = np.random.default_rng(0)
weights, key = jnp.asarray(random.normal(size=(32, 32)), "float32"), jax.random.key(0)
for number in range(1, 5):
    rows = random.normal(size=(8, 32)).astype("f4")
    if number == 3 and "healthy" not in sys.argv:
        rows[5] = 0
    total, key, *integers = step(weights, key, rows)
    print(number, float(total[0]))
