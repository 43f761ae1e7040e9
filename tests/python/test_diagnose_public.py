"""Every figure and reading in ../shared/traces/README.md."""

import functools

import pytest

from diagnose_support import command, diagnose, diff, kinds
from trace_support import PUBLIC, READABLE, needs_public

pytestmark = needs_public


def trace(name):
    return PUBLIC / name if (PUBLIC / name).is_dir() else next(PUBLIC.glob(f"{name}.*"))


@functools.cache
def read(name):
    return diagnose(trace(name))


def idle_share(name):
    (run,) = read(name)["runs"]
    return round(run["idle_us"] / run["span_us"], 2)


@pytest.mark.parametrize(
    ("name", "span", "busy", "idle"),
    [
        ("bert_small_h100", 3907.825, 309.438, 3598.387),
        ("timesformer_h100", 159992.427, 158433.173, 1559.254),
        ("kernels_only_mi210", 5979.503, 5343.370, 636.133),
        ("qwen_h100", 49652.832, 45647.311, 49652.832 - 45647.311),
    ],
)
def test_published_figures(name, span, busy, idle):
    (run,) = read(name)["runs"]
    figures = run["span_us"], run["busy_us"], run["idle_us"]
    assert figures == pytest.approx((span, busy, idle), abs=0.01, rel=0)


@pytest.mark.parametrize(
    ("name", "device", "span", "busy", "expected"),
    [
        ("tpu_host_offload_v6e", "0", 92477083.033, 78784927.636, ["transfer_bound"]),
        ("jax_eager_mi300", "0", 32562.841, 3845.562, ["launch_bound"]),
        ("tensorflow_bert_gpu", "4", 119308.658, 14983.622, ["cold_start"]),
        ("nsys_copies_h100", "0", 969447.605, 962890.247, ["transfer_bound"]),
        ("nsys_healthy_h100", "0", 299848.812, 273817.787, []),
        (
            "rocprofv3_training_mi350",
            "0",
            15122023.494,
            4233112.334,
            ["launch_bound", "communication"],
        ),
    ],
)
def test_xspace_nsight_and_rocprof(name, device, span, busy, expected):
    (figures,) = (each for each in read(name)["runs"][0]["devices"] if each["id"] == device)
    assert (figures["span_us"], figures["busy_us"]) == pytest.approx((span, busy), abs=0.05, rel=0)
    assert kinds(read(name)) == expected


def test_their_readings():
    assert read("tpu_host_offload_v6e")["categories"][0]["name"] == "copy-done"
    assert read("tpu_host_offload_v6e")["runs"][0]["device"] == "TPU v6 Lite"
    (eager,) = read("jax_eager_mi300")["findings"]
    assert "81 small programs" in eager["evidence"]
    assert "jax.jit" in eager["remedy"]
    assert "no step is recorded" in read("tensorflow_bert_gpu")["verdict"]
    assert "tf.profiler" in read("tensorflow_bert_gpu")["cannot_show"][0]
    assert "flash_fwd_kernel" in read("nsys_healthy_h100")["top"][0]["name"]
    assert "no host event says why: 72%" in read("rocprofv3_training_mi350")["verdict"]
    assert read("rocprofv3_training_mi350")["top"][0]["name"].startswith("nccl")


@pytest.mark.parametrize("name", ["vllm_queued_mi300", "sglang_cut_step_mi300"])
def test_a_gpu_that_finishes_an_unrecorded_step_is_not_idle(name):
    assert kinds(read(name)) == []
    assert any("waits in the queue" in line for line in read(name)["cannot_show"])


def test_bert_is_launch_bound():
    assert kinds(read("bert_small_h100")) == ["launch_bound"]
    assert idle_share("bert_small_h100") == 0.92


def test_timesformer_preprocesses_and_its_blocking_copy_is_harmless():
    answer = read("timesformer_h100")
    assert kinds(answer) == ["input_bound"]
    assert answer["findings"][0]["lost_us"] == pytest.approx(217_000, abs=1500)
    assert answer["runs"][0]["step_us"] == pytest.approx(383_000, abs=500)
    assert idle_share("timesformer_h100") == 0.01


def test_resnet_needs_loader_workers():
    names = "resnet50_0_workers_v100", "resnet50_4_workers_v100"
    assert [kinds(read(name)) for name in names] == [["input_bound"], []]
    assert [idle_share(name) for name in names] == [0.39, 0.23]
    assert [round(read(name)["runs"][0]["loading_us"] / 1000) for name in names] == [416, 9]
    # Kernel time is equal, so no operator is blamed.
    assert kinds(diff(*map(trace, reversed(names)))) == ["input_bound"]


def test_dlrm_waits_for_rank_7():
    answer = read("dlrm_8_ranks")
    first = answer["findings"][0]
    assert (first["kind"], first["rank"]) == ("straggler", 7)
    assert "rank 7 enters 5 of 8 collectives last" in first["evidence"]
    assert min(answer["runs"], key=lambda run: run["collective_us"])["rank"] == 7
    assert "communication" not in kinds(answer)


def test_alexnet_starts_cold():
    (finding,) = read("alexnet_cold_a100")["findings"]
    assert finding["kind"] == "cold_start"
    # The reading's 8.7 ms is that of the cuDNN call within this one.
    assert "the first aten::conv2d takes 10.8 s, later 8.82 ms" in finding["evidence"]
    assert "not autotuning" in finding["evidence"]


def test_idle_time_comes_before_layout_churn():
    answer = read("resnet50_ddp_a100")
    assert kinds(answer) == ["launch_bound"]
    assert idle_share("resnet50_ddp_a100") == 0.76
    (churn,) = (loss for loss in answer["minor"] if loss["kind"] == "layout_churn")
    assert round(churn["lost_us"] / answer["runs"][0]["span_us"], 3) == 0.023
    assert churn["evidence"].startswith("633 of ")


@pytest.mark.parametrize("order", [1, -1])
def test_other_gpus(order):
    answer = diff(*[trace("other_gpu_before"), trace("other_gpu_after")][::order])
    assert kinds(answer)[0] == "different_hardware"
    assert answer["findings"][0]["subject"] == "GPU, world size"


@pytest.mark.parametrize("name", ["resnet50_nanoseconds_v100", "qwen_h100", "tensorflow_cpu"])
def test_busy_runs_get_no_finding(name):
    assert kinds(read(name)) == []


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("kernels_only_mi210", "ProfilerActivity.CPU"),
        ("alexnet_cold_a100", "record_shapes=True"),
        ("resnet50_ddp_a100", "1 of 2 ranks"),
        ("qwen_h100", "no launch call, 30% of them"),
        ("bert_small_h100", "Drift cannot be seen"),
        ("begin_end_events", "no cause can be told"),
    ],
)
def test_what_a_trace_cannot_show(name, words):
    assert any(words in line for line in read(name)["cannot_show"])


def test_no_convolution_beats_its_card():
    shares = [layer["roofline_share"] for layer in read("resnet50_4_workers_v100")["convolutions"]]
    assert len(shares) > 40
    assert 0.05 < min(shares) < max(shares) < 2.25  # Winograd's F(2×2, 3×3) saves that factor.


def test_every_trace_against_itself(tmp_path):
    for path in [*READABLE, PUBLIC / "dlrm_8_ranks"]:
        if path.stat().st_size < 500_000:
            status, out, _ = command("diff", path, path, "--report", tmp_path / "page.html")
            assert (status, out.partition(" (")[0][-23:]) == (0, "takes as long as before")
            assert "evidence" not in out
