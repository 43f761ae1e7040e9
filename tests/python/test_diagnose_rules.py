"""Each rule on a simulated trace whose losses are known."""

import json
import re

import pytest

from diagnose_support import (
    CONVOLUTION,
    KERNEL_US,
    LAYERS,
    Machine,
    diagnose,
    kinds,
    onednn_log,
    simulate,
)

SYMMETRIC = "mb8_ic64oc64_ih28oh28kh3sh1dh0ph1_iw28ow28kw3sw1dw0pw1"
ASYMMETRIC = "mb8_ic64oc64_ih28oh28kh4sh1dh0ph1_iw28ow28kw4sw1dw0pw1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


def test_a_busy_gpu_gets_no_finding(path):
    answer = diagnose(simulate(path))
    assert answer["findings"] == []
    assert answer["verdict"].startswith("No cause")
    (run,) = answer["runs"]
    assert (run["busy_us"], run["idle_us"], run["steps"]) == (8 * LAYERS * 1100, 0, 8)


def test_loading_that_the_gpu_hides_is_no_loss(path):
    def step(machine, number):
        machine.load(8000)
        machine.model()

    assert kinds(diagnose(simulate(path, step))) == []


def test_a_slow_loader(path):
    def step(machine, number):
        machine.load(30_000)
        machine.model()
        machine.copy("aten::item", "DtoH (Device -> Pinned)", 4)

    (finding,) = diagnose(simulate(path, step))["findings"]
    assert (finding["kind"], finding["subject"]) == ("input_bound", "DataLoader")
    assert finding["lost_us"] == pytest.approx(8 * 30_000, rel=0.01)
    assert "num_workers" in finding["remedy"]


@pytest.mark.parametrize("slow_step", [0, 4, 7])
def test_one_hiccup_makes_no_finding(path, slow_step):
    def step(machine, number):
        machine.load(80_000 if number == slow_step else 100)
        machine.model()
        machine.synchronise()

    assert kinds(diagnose(simulate(path, step))) == []


def test_tiny_kernels(path):
    def step(machine, number):
        for _ in range(100):
            machine.operator("aten::add", ("elementwise", 2))

    assert kinds(diagnose(simulate(path, step))) == ["launch_bound"]


def test_reading_a_value_after_every_layer(path):
    def step(machine, number):
        for _ in range(LAYERS):
            machine.convolution(400)
            machine.copy("aten::item", "DtoH (Device -> Pinned)", 4)
            machine.now += 400

    (finding,) = diagnose(simulate(path, step))["findings"]
    assert (finding["kind"], finding["subject"]) == ("host_sync", "aten::item")


def detour(machine, number):
    machine.model()
    machine.copy("aten::to", "DtoH (Device -> Pageable)", 1 << 23)
    machine.host("torchvision::nms", 20_000)
    machine.copy("aten::to", "HtoD (Pageable -> Device)", 1 << 23)
    machine.model()


def test_work_on_the_cpu_counts_with_its_copies(path):
    (finding,) = diagnose(simulate(path, detour))["findings"]
    assert (finding["kind"], finding["subject"]) == ("cpu_fallback", "torchvision::nms")
    assert finding["lost_us"] == pytest.approx(8 * (20_000 + 2 * 843), rel=0.01)


def test_layout_conversions(path):
    extra = [("void cudnn::nchwToNhwcKernel<float>(int)", 600)]
    (finding,) = diagnose(simulate(path, lambda m, n: m.model(extra=extra)))["findings"]
    assert (finding["kind"], finding["subject"]) == ("layout_churn", "cudnn::nchwToNhwcKernel")
    assert finding["lost_us"] == 8 * LAYERS * 600


def test_a_reference_kernel_on_a_gpu(path):
    (finding,) = diagnose(simulate(path, lambda m, n: m.model(kernel="naive_conv_fwd")))["findings"]
    assert finding["kind"] == "slow_fallback"
    assert "input 32×64×56×56, weight 64×64×3×3" in finding["subject"]
    assert "MIOpen" in finding["condition"]


def test_an_unfused_recurrent_layer(path):
    def step(machine, number):
        with machine.range("aten::lstm"):
            for _ in range(50):
                machine.operator("aten::_thnn_fused_lstm_cell", ("lstm_cell_forward", 3))

    (finding,) = diagnose(simulate(path, step))["findings"]
    assert (finding["kind"], finding["subject"]) == ("slow_fallback", "recurrent layer")


@pytest.mark.parametrize(("trials", "nature"), [(0, "start-up"), (40, "autotuning")])
def test_a_cold_first_call(path, trials, nature):
    def step(machine, number):
        if number == 0:
            with machine.range("aten::linear"):
                machine.host("cudaFree", 2_000_000, "cuda_runtime")
                for _ in range(1 + trials):
                    machine.launch("gemm", 100)
        else:
            machine.operator("aten::linear", ("gemm", 100))
        machine.model()

    answer = diagnose(simulate(path, step))
    assert kinds(answer) == ["cold_start"]
    assert nature in answer["verdict"]
    assert answer["findings"][0]["lost_us"] == pytest.approx(2e6, rel=0.01)


def test_a_cold_start_does_not_hide_a_lasting_loss(path):
    def step(machine, number):
        machine.load(30_000)
        machine.now += 3_000_000 * (number == 0)
        machine.model()
        machine.synchronise()

    answer = diagnose(simulate(path, step))
    assert kinds(answer) == ["cold_start", "input_bound"]
    assert "once warm, the GPU waits for data" in answer["verdict"]


def test_a_loader_that_slows_down_is_drift(path):
    def step(machine, number):
        machine.load(5000 * number)
        machine.model()
        machine.synchronise()

    (finding,) = diagnose(simulate(path, step))["findings"]
    assert finding["kind"] == "drift"
    assert "loading a batch grows" in finding["evidence"]


def test_uneven_steps_are_no_drift(path):
    lengths = [1000, 2000, 900, 1100, 2100, 1000, 1900, 1200]
    assert kinds(diagnose(simulate(path, lambda m, n: m.model(length=lengths[n])))) == []


def test_steps_are_inferred_after_set_up(path):
    machine = Machine()
    machine.host("aten::uniform_", 50)
    for _ in range(5):
        machine.operator("aten::embedding", ("gather", 100))
        machine.model()
        machine.operator("aten::softmax", ("softmax", 100))
    (run,) = diagnose(machine.save(path))["runs"]
    assert run["steps"] == 5
    assert run["step_us"] == LAYERS * 1100 + 200


def test_a_batch_that_feeds_two_optimisers_is_one_step(path):
    machine = Machine()
    for _ in range(5):
        machine.load(100)
        for length in (300, 3000):
            machine.model(length=length)
            machine.host("Optimizer.step#Adam.step", 50, "user_annotation")
    (run,) = diagnose(machine.save(path))["runs"]
    assert (run["steps"], run["step_us"]) == (5, LAYERS * 3500)


def test_a_convolution_gets_its_share_of_the_roofline(path):
    (layer,) = diagnose(simulate(path))["convolutions"]
    assert layer["flops"] == 2 * 32 * 56 * 56 * 64 * 64 * 9
    assert (layer["calls"], layer["time_us"]) == (8 * LAYERS, KERNEL_US)
    assert layer["roofline_share"] == pytest.approx(layer["flops"] / 156e12 / 1e-3)


def test_an_unknown_card_has_no_roofline_until_one_is_named(path):
    answer = diagnose(simulate(path, gpu="Prototype"))
    assert answer["convolutions"][0]["roofline_share"] is None
    assert any("--device" in line for line in answer["cannot_show"])
    (layer,) = diagnose(path, "--device", "v100")["convolutions"]
    assert layer["roofline_share"] == pytest.approx(layer["flops"] / 15.7e12 / 1e-3)


def test_onednn_names_asymmetric_padding(path):
    fast = ("convolution", "brg_conv_fwd:avx512_core", SYMMETRIC, 2)
    assert kinds(diagnose(onednn_log(path, fast))) == []
    slow = ("convolution", "ref:any", ASYMMETRIC, 90)
    (finding,) = diagnose(onednn_log(path, fast, slow))["findings"]
    assert (finding["kind"], finding["kernel"]) == ("slow_fallback", "ref:any")
    assert "weight 64×64×4×4" in finding["subject"]
    assert "asymmetric padding ([1, 1] before, [2, 2] after)" in finding["evidence"]


def onnx_profile(path, provider):
    events = []
    for start in range(0, 40_000, 10_000):
        events.append(("Session", "model_run", start, 9000, {}))
        shapes = {
            "input_type_shape": [{"float": [1, 8, 32, 32]}, {"float": [16, 8, 3, 3]}],
            "output_type_shape": [{"float": [1, 16, 30, 30]}],
        }
        if start % 20_000:  # The arguments come in any order.
            shapes = dict(reversed(shapes.items()))
        on_gpu = {"op_name": "Conv", "provider": "CUDAExecutionProvider", **shapes}
        events.append(("Node", "conv1_kernel_time", start + 10, 2000, on_gpu))
        resize = {"op_name": "Resize", "provider": provider}
        events.append(("Node", "up_kernel_time", start + 2100, 6000, resize))
    keys = ("cat", "name", "ts", "dur", "args")
    fixed = {"ph": "X", "pid": 1, "tid": 1}
    path.write_text(json.dumps([dict(zip(keys, row, strict=True)) | fixed for row in events]))
    return path


def test_onnx_runtime_leaves_a_node_on_the_cpu(path):
    healthy = diagnose(onnx_profile(path, "CUDAExecutionProvider"))
    assert kinds(healthy) == []
    (layer,) = healthy["convolutions"]
    assert (layer["calls"], layer["flops"]) == (4, 2 * 30 * 30 * 16 * 8 * 9)
    (finding,) = diagnose(onnx_profile(path, "CPUExecutionProvider"))["findings"]
    assert (finding["kind"], finding["subject"]) == ("cpu_fallback", "Resize")
    assert "node up" in finding["evidence"]


def on_a_cpu(path, operators, arguments=None):
    """Each step runs these operators, one inside the other."""

    def step(machine, number):
        with machine.range(operators[0], arguments=arguments):
            for name in operators[1:]:
                machine.host(name, 1000)

    return diagnose(simulate(path, step, deviceProperties=[]))


def convolution_of(image, weight):
    return CONVOLUTION | {"Input Dims": [image, weight, *CONVOLUTION["Input Dims"][2:]]}


@pytest.mark.parametrize(
    "operators",
    [
        ["aten::convolution", "aten::_slow_conv2d_forward"],
        ["aten::lstm", *["aten::tanh"] * 20],
        ["forward", *["aten::gru_cell"] * 20],
    ],
)
def test_a_cpu_gets_no_advice_for_a_gpu(operators, path):
    (finding,) = on_a_cpu(path, operators, CONVOLUTION)["findings"]
    assert finding["kind"] == "slow_fallback"
    assert "cliffless run" in finding["remedy"]
    assert not re.search("(?i)cudnn|cuda|gpu", json.dumps(finding))


@pytest.mark.parametrize(
    ("arguments", "is_off"),
    [
        (convolution_of([1, 16, 16, 16], [16, 16, 3, 3]), False),  # Small, at batch 1.
        (convolution_of([8, 64, 56, 56], [64, 64, 1, 1]), False),  # 1×1, on one thread.
        (None, False),  # Without shapes, it may be either of those.
        (convolution_of([1, 64, 56, 56], [64, 64, 3, 3]), True),
    ],
)
def test_pytorchs_own_choice_of_kernel_is_not_onednn_switched_off(arguments, is_off, path):
    answer = on_a_cpu(path, ["aten::convolution", "aten::_slow_conv2d_forward"], arguments)
    assert answer["minor"] == []
    assert ["switched off" in finding["evidence"] for finding in answer["findings"]] == [
        True
    ] * is_off
