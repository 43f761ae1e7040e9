import json
import re
import subprocess
import sys

import jax

import cliffless
from cliffless.jax import _conv, _switch
from jax_support import numbers

SCRIPT = """
import keras, numpy as np
from keras import layers

model = keras.Sequential(
    [keras.Input((12, 4)), layers.Conv1D(6, 3, name="front"), layers.GRU(5, name="back")],
    name="net",
)
model.compile("sgd", "mse")
model.fit(np.ones((8, 12, 4)), np.ones((8, 5)), batch_size=2, verbose=0)
"""


def test_run_turns_keras_and_jax_on(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    flags = "--check", "--compare", "--report", "out.json"
    command = [sys.executable, "-m", "cliffless", "run", *flags, "train.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert re.search(r"whole step ran an estimated [\d.]+× as fast as on stock JAX", result.stderr)
    assert "Check passed" in result.stderr
    assert "Declined" not in result.stderr
    found = json.loads((tmp_path / "out.json").read_text())["modules"]
    assert sorted((each["name"], each["calls"]) for each in found) == [
        ("back", 4),
        ("front", 4),
    ]


def test_the_check_finds_a_wrong_convolution(monkeypatch):
    compute = _conv.compute
    monkeypatch.setattr(_conv, "compute", lambda *arguments: compute(*arguments) * 1.01)
    with cliffless.profile(check=True) as result:
        jax.lax.conv(numbers(2, 3, 9), numbers(4, 3, 2), (1,), "SAME")
    assert result.passed is False
    assert not _switch.is_on()


def test_a_forked_worker_with_strict_settings_is_checked(tmp_path):
    (tmp_path / "pool.py").write_text("""if True:
        import multiprocessing, jax, numpy as np
        jax.config.update("jax_numpy_dtype_promotion", "strict")
        jax.config.update("jax_disable_jit", True)
        def work():
            x, w = np.ones((2, 3, 9), "float16"), np.ones((4, 3, 2), "float16")
            return float(jax.lax.conv(x, w, (1,), "VALID", preferred_element_type="float32").max())
        pool = multiprocessing.get_context("fork").Pool(1)
        print(pool.apply(work))
        pool.close(), pool.join()
    """)
    command = [sys.executable, "-m", "cliffless", "run", "--check", "pool.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (0, "6.0\n"), result.stderr
    assert "Check passed" in result.stderr
