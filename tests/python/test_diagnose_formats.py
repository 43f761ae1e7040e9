"""XSpace, Nsight and rocprof: what is read of them, and what is found in them."""

import gzip
import json
import sqlite3

import pytest

import made_traces as made
from cliffless._tools.diagnose.traces import Category, Device, TraceError
from diagnose_support import command, diagnose, diff, kinds
from trace_support import read, rows


@pytest.fixture
def save(tmp_path):
    def write(data, name="host.xplane.pb"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    return write


HEALTHY = [(made.HEALTHY, 1000)]


def test_a_healthy_tpu_is_named_and_says_where_its_time_goes(save):
    other = made.instruction("fusion.2", "loop fusion", made.FULL)
    answer = diagnose(save(made.tpu([*HEALTHY, (other, 250)], in_loop=True)))
    (run,) = answer["runs"]
    assert (kinds(answer), run["steps"], run["step_us"]) == ([], 6, 1260)
    figures = {"span_us": 7550, "busy_us": 7500, "idle_us": 50}
    assert run["devices"] == [{"name": "TPU v3", "id": "0", **figures}]
    assert "the TPU computes" in answer["verdict"]
    top = [(each["name"], each["calls"], each["total_us"]) for each in answer["top"]]
    assert top == [("fusion.1", 6, 6000), ("fusion.2", 6, 1500)]
    assert answer["top"][1]["shapes"] == "128×64×64×64"
    shares = {each["name"]: each["share"] for each in answer["categories"]}
    assert shares == {"convolution fusion": 0.8, "loop fusion": 0.2}


def test_padding_is_read_from_the_tilings(save):
    thin = "bf16[12,96,96,96,1]{0,4,3,2,1:T(8,128)(2,1)}"
    stem = made.instruction("fusion.9", "convolution fusion", thin, node="model/stem/Conv3D")
    padded = save(made.tpu([*HEALTHY, (stem, 1000)]))
    (finding,) = diagnose(padded)["findings"]
    assert (finding["kind"], finding["subject"]) == ("padding", "model/stem/Conv3D")
    assert "12×96×96×96×1 is stored as 128×96×96×96×8 (85.3×)" in finding["evidence"]
    assert finding["lost_us"] == pytest.approx(6000 * (1 - 12 / 1024), abs=1)
    assert "the axis of 12 to 128 and the axis of 1 to 8" in finding["remedy"]
    assert "padding" in kinds(diff(save(made.tpu(HEALTHY), "before.pb"), padded))


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize(
    ("category", "array", "expected"),
    [
        ("infeed", made.FULL, ["input_bound"]),
        ("host recv-done", made.FULL, ["transfer_bound"]),
        ("copy-done", made.FULL.replace("}", "S(5)}"), ["transfer_bound"]),
        ("copy-done", made.FULL.replace("}", "S(1)}"), []),
    ],
)
def test_waiting_on_a_tpu(category, array, expected, in_loop, save):
    work = [*HEALTHY, (made.instruction("wait", category, array), 900)]
    assert kinds(diagnose(save(made.tpu(work, in_loop=in_loop)))) == expected


def test_a_tpu_that_waits_for_compilations(save):
    host = [
        (name, 1000 + 10_000 * step, 9000, {})
        for step in range(5)
        for name in ("PjitFunction(step)", "backend_compile")
    ]
    (finding,) = diagnose(save(made.tpu(HEALTHY, pause=9000, host=host)))["findings"]
    assert (finding["kind"], finding["subject"]) == ("recompilation", "step")
    assert "jax.jit" in finding["remedy"]


def jax_on_a_cpu(modules, gap):
    """Six steps, which dispatch each module with `gap` µs of Python before it."""
    python, workers, now = [], [], 0
    for step in range(6):
        length = len(modules) * (gap + 20) + 12_000
        python.append(("train", now, length, {"step_num": step}))
        for module, names in modules:
            python.append((f"PjitFunction({module})", now + gap, 20, {}))
            now += gap + 20
            for name in names:
                workers.append((name, now, 1000, {"hlo_op": name, "hlo_module": module}))
                now += 1000
    return made.plane("/host:CPU", {"python": python, "worker": workers})


def test_the_python_between_jaxs_dispatches_counts_with_them(save):
    whole = [("jit_step", [f"fusion.{number}" for number in range(12)])]
    apart = [("jit_conv", ["fusion"])] * 12
    before, after = (
        save(jax_on_a_cpu(*each), name) for name, *each in (("a", whole, 0), ("b", apart, 900))
    )
    assert (kinds(diagnose(before)), kinds(diagnose(after))) == ([], ["launch_bound"])
    assert kinds(diff(before, after)) == ["launch_bound"]
    assert kinds(diagnose(save(jax_on_a_cpu(apart, 5000)))) == []  # Pauses are no dispatch.


def test_an_unknown_accelerator_is_named(save):
    lines = {
        "Queue 0": [("matmul", 0, 70, {}), ("matmul", 80, 20, {})],
        "Steps": [("0", 0, 999, {})],
    }
    (run,) = diagnose(save(made.plane("/device:NPU:2", lines)))["runs"]
    assert run["devices"] == [
        {"name": "NPU", "id": "2", "span_us": 100, "busy_us": 90, "idle_us": 10}
    ]


def test_the_json_of_a_tpus_profile_is_a_tpus(save):
    names = ("process_name", "/device:TPU:0"), ("thread_name", "XLA Ops")
    events = [{"ph": "M", "pid": 3, "tid": 1, "name": key, "args": {"name": v}} for key, v in names]
    events.append({"ph": "X", "pid": 3, "tid": 1, "name": "fusion", "ts": 5, "dur": 9})
    (run,) = diagnose(save(json.dumps({"traceEvents": events}).encode()))["runs"]
    assert (run["device"], run["busy_us"]) == ("TPU", 9)


def test_a_log_folder_gives_its_latest_profile_with_a_rank_for_each_host(save, tmp_path):
    save(made.tpu(HEALTHY, steps=3), "train/plugins/profile/2025_01_01/a.xplane.pb")
    save(b"events", "train/events.out.tfevents.1")
    for host in "b", "a":
        save(made.tpu(HEALTHY), f"train/plugins/profile/2025_01_02/{host}.xplane.pb")
        save(b"[]", f"train/plugins/profile/2025_01_02/{host}.trace.json.gz")
    for folder in tmp_path, tmp_path / "train":
        answer = diagnose(folder)
        assert [(run["rank"], run["steps"]) for run in answer["runs"]] == [(0, 6), (1, 6)]
        assert [line[:13] for line in answer["warnings"]] == ["of 2 profiles"]


def test_an_xspace_that_is_cut_or_damaged():
    data = made.tpu(HEALTHY)
    trace = read(data[:-9])
    assert (trace.truncated, int(trace.on_device.sum())) == (True, 6)
    assert rows(read(gzip.compress(data))) == rows(read(data))
    with pytest.raises(TraceError, match="cut short before its first event"):
        read(data[:100])
    with pytest.raises(TraceError, match="XSpace is damaged"):
        read(data[:60] + b"\xff" * 30 + data[90:])


@pytest.mark.parametrize("graphs", [False, True])
def test_nsight(graphs, tmp_path):
    answer = diagnose(made.nsight(tmp_path / "run.sqlite", graphs))
    (run,) = answer["runs"]
    devices = [(each["name"], each["id"], each["busy_us"]) for each in run["devices"]]
    # Three kernels of 82.832 µs and a copy of 1 µs, and three of 81.808 µs.
    assert devices == [("NVIDIA L4", "0", 249.496), ("NVIDIA L4", "1", 245.424)]
    assert (kinds(answer), run["steps"]) == ([], 3)
    first = answer["top"][0]
    assert first["name"] == ("CUDA graph 1" if graphs else "gemm")
    assert (first["calls"], first["operator"], first["shapes"]) == (6, "aten::mm", "3×4, 4×5")


@pytest.mark.parametrize("name", ["step", "Iteration #1", "batch #: 7"])
def test_steps_that_the_user_named_count_whatever_their_numbers(name, tmp_path):
    database = sqlite3.connect(path := made.nsight(tmp_path / "run.sqlite"))
    with database:
        database.execute("UPDATE NVTX_EVENTS SET text = ? WHERE text LIKE 'step %'", [name])
    database.close()
    assert diagnose(path)["runs"][0]["steps"] == 3


def test_sqlite_files_that_are_cut_foreign_or_endless(tmp_path):
    data = made.nsight(tmp_path / "run.sqlite").read_bytes()
    assert read(data[:-512]).truncated
    with sqlite3.connect(tmp_path / "other.sqlite") as database:
        endless = (
            "WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL SELECT start FROM n) SELECT * FROM n"
        )
        database.execute(f"CREATE VIEW NVTX_EVENTS AS {endless}")
    with pytest.raises(TraceError, match="no CUDA or NVTX events"):
        read((tmp_path / "other.sqlite").read_bytes())


def test_an_export_with_a_write_ahead_log_is_read(tmp_path):
    path = made.nsight(tmp_path / "run.sqlite")
    expected = rows(read(path.read_bytes()))
    database = sqlite3.connect(path)
    database.execute("PRAGMA journal_mode = WAL")
    database.close()
    assert rows(read(path.read_bytes())) == expected


def test_an_nsys_report_gets_the_command_that_exports_it(save):
    path = save(b"NVIDIA Tegra Profiler Report 2024", "my run.nsys-rep")
    status, _, error = command("diagnose", path)
    assert status == 2
    assert f"nsys export --type sqlite '{path}'" in error


def test_rocprof():
    trace = read(made.rocprof())
    assert rows(trace) == [
        ("forward", Category.ANNOTATION, 0, 10_000),
        ("hipLaunchKernel", Category.RUNTIME, 2000, 3000),
        ("gemm", Category.KERNEL, 20_000, 50_000),
        ("Memcpy DtoH", Category.COPY, 80_000, 10_000),
    ]
    assert (trace.launch[2], trace.details(3).bytes, trace.host) == (1, 64, "node")
    assert read(made.rocprof(caches=5000)).devices == [Device("0", "GPU", "AMD Instinct MI210")]
    assert read(made.rocprof()[:-60]).truncated


def test_rocprofs_json_may_be_rewritten_by_another_tool():
    expected = read(made.rocprof())
    with_points = json.loads(made.rocprof(), parse_int=float)
    backwards = json.loads(made.rocprof(), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    for text in json.dumps(with_points, sort_keys=True), json.dumps(backwards, indent=2):
        trace = read(text.encode())
        assert (rows(trace), trace.devices) == (rows(expected), expected.devices)
        assert sorted(trace.tracks) == sorted(expected.tracks)
