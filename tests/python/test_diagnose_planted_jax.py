"""Faults planted in real recordings of JAX."""

from diagnose_support import diagnose, diff, kinds
from support import python

JAX_PROGRAM = """
import time
import jax, jax.numpy as jnp

def layers(x):
    for _ in range(12):
        x = jnp.tanh(x * 2 + 1)
    return x

whole, product = jax.jit(layers), jax.jit(lambda x: x @ x)
x, small = jnp.ones((400, 400)), jnp.ones(64)
faults = {
    "none": lambda step: whole(small),
    "recompilation": lambda step: jax.jit(lambda x: x + step)(small),
    "eager": lambda step: [layers(small) for _ in range(40)],
}
for name, fault in faults.items():
    jax.block_until_ready([product(x), fault(-1)])
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(name, profiler_options=options):
        for step in range(6):
            with jax.profiler.StepTraceAnnotation("train", step_num=step):
                jax.block_until_ready([product(x), fault(step)])
"""


def record_undisturbed(root):
    """Steps that really drift, because the machine got busy, are recorded again."""
    for attempt in range(5):
        (folder := root / str(attempt)).mkdir()
        result = python("-c", JAX_PROGRAM, cwd=folder)
        assert result.returncode == 0, result.stderr
        if "drift" not in kinds(diff(folder / "none", folder / "recompilation")):
            break
    return folder


def test_faults_planted_in_jax_are_told_from_a_healthy_run(tmp_path):
    folder = record_undisturbed(tmp_path)
    healthy = diagnose(folder / "none")
    (run,) = healthy["runs"]
    assert (run["steps"] + run["warm_up_steps"], run["device"]) == (6, "CPU")
    assert not {"recompilation", "launch_bound"} & {*kinds(healthy)}
    assert kinds(diff(folder / "none", folder / "recompilation"))[0] == "recompilation"
    eager = {each["kind"]: each for each in diff(folder / "none", folder / "eager")["findings"]}
    assert eager["launch_bound"]["remedy"] == "wrap the whole step in jax.jit"
