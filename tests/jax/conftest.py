"""These run in a process of their own: Keras has one backend, and JAX's threads forbid forks."""

import os

os.environ["KERAS_BACKEND"] = "jax"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # Compiling is most of the time.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"

import pytest

import cliffless.jax
import cliffless.keras

pytest.register_assert_rewrite("jax_support")


@pytest.fixture(autouse=True)
def fresh_state():
    yield
    cliffless.keras.disable()
    cliffless.jax.disable()
