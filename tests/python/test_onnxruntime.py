"""The execution provider, against ONNX's own cases and against ONNX Runtime's CPU provider."""

import io
import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.backend.test.loader import load_model_tests
from torch import nn

import cliffless.onnxruntime
from cliffless.onnxruntime import _provider
from random_nets import RandomNet
from support import python

SEEDS = 200 if os.environ.get("CLIFFLESS_TEST_ALL") else 30


def session(model, claim="convolutions", threads=2):
    """With the number of nodes that it gave us."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if claim is not None:
        _provider.add_provider(options, {"claim": claim})
    before = _provider.counts().nodes
    return onnxruntime.InferenceSession(model, options), _provider.counts().nodes - before


def exported(net, x, **keywords):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(net.eval(), (x,), file, input_names=["x"], dynamo=False, **keywords)
    return file.getvalue()


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= 2e-5 * np.linalg.norm(expected)


def with_constants(model, feeds):
    """All inputs but the first become initializers, as they are in real models."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for name in list(feeds)[1:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(feeds[name]), name))
    del model.graph.input[1:]
    return model, dict(list(feeds.items())[:1])


@pytest.mark.slow
def test_every_case_of_onnx_that_we_claim():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    passed = set()
    for case in cases:
        model, (inputs, expected) = case.model, case.data_sets[0]
        if "expanded" in case.name or not all(
            isinstance(v, np.ndarray | np.generic) for v in inputs
        ):
            continue
        if not inputs or inputs[0].dtype != np.float32:
            continue
        feeds = {
            each.name: np.asarray(v) for each, v in zip(model.graph.input, inputs, strict=True)
        }
        for variant, given in (model, feeds), with_constants(model, feeds):
            try:
                session(variant.SerializeToString(), None)
            except Exception:  # ONNX Runtime itself lacks this operator set, or this operator.
                continue
            runner, claimed = session(variant.SerializeToString(), "all")
            if claimed:
                for actual, wanted in zip(runner.run(None, given), expected, strict=True):
                    np.testing.assert_allclose(actual, wanted, 1e-3, 1e-5, err_msg=case.name)
                passed.add(case.name)
    assert len(passed) >= 180


@pytest.mark.parametrize("seed", range(2000, 2000 + SEEDS))
def test_random_nets(seed):
    case = RandomNet(seed)
    axes = {"x": {0: "batch"}} if seed % 3 == 0 else None
    try:
        model = exported(case.net, case.x, dynamic_axes=axes)
    except torch.onnx.OnnxExporterError as error:
        pytest.skip(str(error)[:60])
    runner, claimed = session(model)
    assert claimed > 0
    for x in (case.x, case.x.repeat_interleave(3, 0))[: 2 if axes else 1]:
        assert_close(runner.run(None, {"x": x.numpy()})[0], case.net(x).detach().numpy())


class Listener(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.conv, self.rnn = nn.Conv1d(3, 8, 3), layer(8, 12, 2, bidirectional=True)

    def forward(self, x):
        return self.rnn(self.conv(x).permute(2, 0, 1))[0]


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(layer):
    net, x = Listener(layer), torch.randn(2, 3, 20)
    runner, claimed = session(exported(net, x), "all")
    assert claimed >= 4
    assert_close(runner.run(None, {"x": x.numpy()})[0], net(x).detach().numpy())


@pytest.fixture(scope="module")
def convnet():
    net = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.Softmax(1))
    return exported(net, torch.randn(1, 3, 40, 40), dynamic_axes={"x": {0: "n", 2: "h", 3: "w"}})


def test_concurrent_runs_of_many_shapes_give_the_bits_of_one_thread(convnet):
    (runner, _), (alone, _) = session(convnet, threads=3), session(convnet, threads=1)
    feeds = [{"x": torch.randn(n % 3, 3, 20 + n % 13, 50).numpy()} for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: runner.run(None, feed)[0], feeds))
    assert all(
        np.array_equal(y, alone.run(None, f)[0]) for y, f in zip(results, feeds, strict=True)
    )


def test_an_input_that_is_too_small_is_named(convnet):
    runner, _ = session(convnet)
    runner.disable_fallback()
    with pytest.raises(Exception, match=r"cliffless: graph: node \d+: conv"):
        runner.run(None, {"x": np.ones((1, 3, 3, 3), np.float32)})


def test_a_model_without_convolutions_stays_with_onnx_runtime():
    assert session(exported(nn.Sequential(nn.Linear(8, 8), nn.ReLU()), torch.ones(2, 8)))[1] == 0


def test_enable_twice_and_with_the_wrong_argument(convnet):
    options = onnxruntime.SessionOptions()
    cliffless.onnxruntime.enable(options)
    cliffless.onnxruntime.enable(options)
    assert onnxruntime.InferenceSession(convnet, options).get_providers()[0] == _provider.NAME
    with pytest.raises(TypeError, match="SessionOptions, not a str"):
        cliffless.onnxruntime.enable("model.onnx")


def test_run_takes_over_an_unchanged_script(convnet, tmp_path):
    (tmp_path / "model.onnx").write_bytes(convnet)
    (tmp_path / "serve.py").write_text("""if True:
        import multiprocessing, numpy, onnxruntime
        saving = onnxruntime.SessionOptions()
        saving.optimized_model_filepath = "optimised.onnx"
        def serve(*options, **keywords):
            session = onnxruntime.InferenceSession("model.onnx", *options, **keywords)
            session.run(None, {"x": numpy.ones((1, 3, 9, 9), "float32")})
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(serve)
        serve(), serve(), serve(providers=["CPUExecutionProvider"]), serve(saving)
    """)
    result = python("-m", "cliffless", "run", "serve.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "12 nodes in 4 parts ran 4 times" in result.stderr


SERVE_SPEECH = Path(__file__).parents[2] / "examples" / "serve_speech.py"


def test_a_pretrained_voice_says_the_same():
    result = python(SERVE_SPEECH, "--rounds", "1")
    assert result.returncode == 0, result.stderr
    if "skipped" in result.stdout:
        pytest.skip(result.stdout)
    assert 0 < float(re.search(r"differ by (\S+)\.", result.stdout)[1]) < 1e-3


def test_the_demo_says_when_it_has_no_model(tmp_path):
    result = python(SERVE_SPEECH, env={"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"})
    assert result.returncode == 0, result.stderr
    assert "could not be fetched" in result.stdout
