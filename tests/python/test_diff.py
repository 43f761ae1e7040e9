"""`cliffless diff` on simulated runs that differ in one known way."""

import pytest

from diagnose_support import (
    LAYERS,
    Machine,
    command,
    diff,
    kinds,
    onednn_log,
    simulate,
    simulate_ranks,
)
from test_diagnose_rules import ASYMMETRIC, detour


@pytest.fixture
def before(tmp_path):
    return simulate(tmp_path / "before.json", synchronised(lambda machine: machine.model()))


@pytest.fixture
def after(tmp_path):
    return lambda work, **more: simulate(tmp_path / "after.json", synchronised(work), **more)


def synchronised(work):
    def step(machine, number):
        machine.number = number
        work(machine)
        machine.synchronise()

    return step


def test_a_run_against_itself(before):
    answer = diff(before, before, "--fail-over", "0%")
    assert (answer["findings"], answer["gains"], answer["change"]) == ([], [], 0)


def test_length_and_warm_up_do_not_count(before, after):
    def work(machine):
        machine.now += 2_000_000 * (machine.number == 0)
        machine.model()

    answer = diff(before, after(work, steps=20), "--fail-over", "1%")
    assert kinds(answer) == []
    assert any("Warm-up is left out" in line for line in answer["cannot_show"])


def test_another_kernel(before, after):
    (finding,) = diff(before, after(lambda m: m.model(kernel="fft", length=3000)))["findings"]
    assert finding["kind"] == "kernel_changed"
    assert (finding["kernel_before"], finding["kernel_after"]) == ("implicit_gemm", "fft")
    assert finding["lost_us"] == LAYERS * 2000
    assert "32×64×56×56" in finding["subject"]


def test_another_kernel_of_the_same_speed_is_no_finding(before, after):
    assert kinds(diff(before, after(lambda m: m.model(kernel="fft")))) == []


def test_a_fallback_explains_the_changed_kernel(before, after):
    (finding,) = diff(before, after(lambda m: m.model(kernel="naive_conv", length=9000)))[
        "findings"
    ]
    assert finding["kind"] == "kernel_changed"
    assert "MIOpen found no tuned kernel" in finding["evidence"]


def test_a_backward_pass_that_names_no_kernel_goes_with_its_forward_pass(tmp_path):
    def run(name, kernel, backward):
        def step(machine, number):
            with machine.range("aten::convolution"):
                machine.host(kernel, 5000)
            machine.host("aten::convolution_backward", backward)

        return simulate(tmp_path / name, step)

    before = run("before", "aten::mkldnn_convolution", 10_000)
    (finding,) = diff(before, run("after", "aten::_nnpack_spatial_convolution", 50_000))["findings"]
    assert (finding["kind"], finding["lost_us"]) == ("kernel_changed", 40_000)


def test_an_unfused_layer_answers_for_its_backward_pass(tmp_path):
    def fused(machine, number):
        with machine.range("aten::lstm"):
            machine.host("aten::mkldnn_rnn_layer", 1000)

    def unfused(machine, number):
        with machine.range("aten::lstm"):
            for _ in range(20):
                machine.host("aten::tanh", 200)
        for _ in range(20):
            with machine.range("autograd::engine::evaluate_function: TanhBackward0"):
                machine.host("aten::tanh_backward", 500)

    runs = simulate(tmp_path / "before", fused), simulate(tmp_path / "after", unfused)
    (finding,) = diff(*runs)["findings"]
    assert (finding["kind"], finding["subject"]) == ("kernel_changed", "aten::lstm")
    assert finding["lost_us"] == pytest.approx(13_000, rel=0.02)


def test_the_same_kernel_takes_longer(before, after):
    (finding,) = diff(before, after(lambda m: m.model(length=1200)))["findings"]
    assert (finding["kind"], finding["lost_us"]) == ("slower_op", LAYERS * 200)


def test_more_calls(before, after):
    def work(machine):
        machine.model()
        for _ in range(5):
            machine.convolution()

    (finding,) = diff(before, after(work))["findings"]
    assert (finding["kind"], finding["lost_us"]) == ("more_calls", 5000)


def test_more_calls_are_charged_for_their_launches(before, after):
    def work(machine):
        machine.model()
        for _ in range(1500):
            machine.operator("aten::add_", ("elementwise", 1))

    (finding,) = diff(before, after(work, steps=4))["findings"]
    assert (finding["kind"], finding["subject"]) == ("more_calls", "aten::add_")


def loads(machine):
    machine.load(9000)
    machine.model()


def converts(machine):
    machine.model(extra=[("nchwToNhwcKernel", 600)])


def drifts(machine):
    machine.model(length=1000 + 300 * machine.number)


@pytest.mark.parametrize(
    ("work", "kind"),
    [
        (loads, "input_bound"),
        (converts, "layout_churn"),
        (drifts, "drift"),
        (lambda machine: detour(machine, 0), "cpu_fallback"),
    ],
)
def test_the_kinds_of_diagnose(before, after, work, kind):
    found = kinds(diff(before, after(work)))
    assert found[0] == kind
    assert set(found) <= {kind, "more_calls"}


def test_a_gain_is_no_finding(before, after):
    answer = diff(after(loads), before, "--fail-over", "0%")
    assert kinds(answer) == []
    assert [gain["kind"] for gain in answer["gains"]] == ["input_bound"]
    assert "faster" in answer["verdict"]


def test_another_card_takes_the_blame_for_its_kernels(before, after):
    other = after(lambda m: m.model(kernel="volta_gemm", length=2000), gpu="Tesla V100")
    (finding,) = diff(before, other)["findings"]
    assert (finding["kind"], finding["lost_us"]) == ("different_hardware", LAYERS * 1000)


def test_another_card_does_not_hide_another_cause(before, after):
    assert kinds(diff(before, after(loads, gpu="T4"))) == ["input_bound", "different_hardware"]


def test_a_run_that_has_lost_its_gpu_is_sent_to_the_doctor(before, tmp_path):
    on_cpu = simulate(tmp_path / "cpu.json", lambda m, n: m.host("aten::convolution", 90_000))
    (finding,) = diff(before, on_cpu)["findings"]
    assert finding["kind"] == "different_hardware"
    assert "cliffless doctor" in finding["remedy"]


def test_runs_without_steps_are_told_how_to_mark_them(tmp_path):
    machine = Machine()
    machine.convolution()
    path = machine.save(tmp_path / "once.json")
    assert any("call the profiler's step()" in line for line in diff(path, path)["cannot_show"])


def test_an_upgrade_that_sends_a_convolution_to_a_reference_kernel(tmp_path):
    old = onednn_log(tmp_path / "a", ("convolution", "jit:avx2", ASYMMETRIC, 2), version="2.7.0")
    new = onednn_log(tmp_path / "b", ("convolution", "ref:any", ASYMMETRIC, 90), rounds=4)
    answer = diff(old, new)
    assert kinds(answer) == ["kernel_changed", "different_software"]
    assert answer["findings"][0]["lost_us"] == 88_000
    assert "asymmetric padding" in answer["findings"][0]["evidence"]
    assert "2.7.0 before, 3.7.1 after" in answer["findings"][1]["evidence"]


def test_ranks(tmp_path):
    def job(name, slow_ranks=(), **settings):
        def step(machine, rank, number):
            machine.model(**({"kernel": "fft", "length": 4000} if rank in slow_ranks else {}))

        return simulate_ranks(tmp_path / name, step, ranks=2, **settings)

    healthy = job("healthy")
    one = diff(healthy, job("one", [1]))
    assert kinds(one) == ["kernel_changed", "straggler"]
    assert [finding["rank"] for finding in one["findings"]] == [1, 1]
    assert kinds(diff(healthy, job("both", [0, 1]))) == ["kernel_changed"]
    assert kinds(diff(healthy, job("link", transfer=9000))) == ["communication"]


@pytest.mark.parametrize(("limit", "status"), [("10%", 1), ("17.5%", 1), ("20 %", 0)])
def test_fail_over(before, after, limit, status):
    result = command("diff", before, after(lambda m: m.model(length=1200)), "--fail-over", limit)
    assert result[0] == status
    assert result[1].startswith("A step is 18% slower")
    assert ("over the limit" in result[2]) == bool(status)


@pytest.mark.parametrize("limit", ["0.1", "ten%", "nan%", "-5%", ""])
def test_a_limit_that_is_no_percentage(before, limit):
    status, out, errors = command("diff", before, before, f"--fail-over={limit}")
    assert (status, out) == (2, "")
    assert "not a percentage such as 10%" in errors


def test_a_gpu_without_a_name_is_not_another_gpu(tmp_path):
    before, after = simulate(tmp_path / "before", gpu=""), simulate(tmp_path / "after")
    assert kinds(diff(before, after)) == []
