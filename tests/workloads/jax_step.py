"""A jitted training step, which XLA runs as a command buffer (a graph) unless EAGER=1.

usage: [EAGER=1] jax_step.py faulty | healthy

With `faulty`, a custom call that claims to be capturable fills its result with a Python number,
which changes before the sixth step.
"""

import ctypes
import os
import struct
import sys

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Kernels chosen by timing would differ from run to run.
os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 " + (
    "--xla_gpu_enable_command_buffer="
    if os.environ.get("EAGER") == "1"
    else "--xla_gpu_graph_min_graph_size=1"
)

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

WIDTH, BATCH, STEPS = 128, 32, 10
driver, gain = ctypes.CDLL("libcuda.so.1"), 1.0


def write_gain(context, out):
    address = ctypes.c_void_p(out.__cuda_array_interface__["data"][0])
    (bits,) = struct.unpack("I", struct.pack("f", gain))
    stream = ctypes.c_void_p(context.stream)
    driver.cuMemsetD32Async(address, bits, ctypes.c_size_t(WIDTH), stream)  # CAUSE


gains = buffer_callback(
    write_gain, jax.ShapeDtypeStruct((WIDTH,), jnp.float32), command_buffer_compatible=True
)


def loss_of(weights, inputs, scale):
    hidden = inputs
    for weight in weights:
        hidden = jnp.tanh(hidden @ weight) * scale
    return jnp.mean((hidden - inputs) ** 2)


def train_step(weights, inputs):
    loss, gradients = jax.value_and_grad(loss_of)(weights, inputs, gains())
    return jax.tree.map(lambda weight, gradient: weight - 0.1 * gradient, weights, gradients), loss


step = jax.jit(train_step, donate_argnums=0)
rng = np.random.default_rng(0)
weights = [jnp.asarray(rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)), jnp.float32) for _ in range(3)]
for number in range(1, STEPS + 1):
    if sys.argv[1:] == ["faulty"] and number == 6:
        gain = 0.5
    inputs = jax.device_put(rng.normal(size=(BATCH, WIDTH)).astype(np.float32))
    weights, loss = step(weights, inputs)
    checksum = float(loss)
    inputs.delete()
print(f"checksum={checksum:.9g}")
