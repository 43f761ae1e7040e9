"""`cliffless run --trace DIR` on unchanged scripts."""

import argparse
import gzip
import json
import os
import textwrap

import pytest
import torch

from cliffless import _cli
from cliffless._tools.run import ranks, trace
from cliffless._tools.run.trace_file import TraceFile
from cliffless._tools.run.trace_steps import Recording, Return, step_ends
from support import python

PRELUDE = """
import os, time, torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Conv1d(3, 4, 3), nn.ReLU())
x = torch.randn(2, 3, 20)

def train(steps, net=net):
    optimiser = torch.optim.SGD(net.parameters(), 0.1)
    for batch in torch.utils.data.DataLoader([x[0]] * 2 * steps, batch_size=2):
        optimiser.zero_grad()
        net(batch).square().mean().backward()
        optimiser.step()

def evaluate(steps):
    with torch.no_grad():
        for _ in range(steps):
            net(x)
"""

SCRIPTS = {
    "long": "train(15); print(net[0].bias.tolist())",
    "evaluation": "evaluate(15)",
    "evaluation_first": "evaluate(15); train(4)",
    "accumulation": """
        optimiser = torch.optim.SGD(net.parameters(), 0.1)
        for batch in range(16):
            net(x).sum().backward()
            if batch % 4 == 3:
                optimiser.step()
    """,
    "no_optimiser": "for _ in range(3): net(x).sum().backward()",
    "no_module": "for _ in range(3): torch.conv1d(x, net[0].weight)",
    "no_module_nor_end": """
        from cliffless._tools.run import trace_profiler
        torch.conv1d(x, net[0].weight)
        trace_profiler._MOST_STEPLESS_SECONDS = 0
        while torch.autograd._profiler_enabled():
            time.sleep(0.01)
        torch.conv1d(x, net[0].weight)
    """,
    "failure": "train(2); os.chdir('/'); raise KeyError('lost')",
    "workers": """
        optimiser = torch.optim.SGD(net.parameters(), 0.1)
        for batch in torch.utils.data.DataLoader([x[0]] * 3, num_workers=1):
            net(batch).sum().backward()
            optimiser.step()
    """,
    "own_profiler": """
        with torch.profiler.profile() as own:
            train(2)
        print(sum(event.name == "aten::conv1d" for event in own.events()))
    """,
    "folder_taken": "open('traces', 'w').write('mine'); train(15); print('trained')",
    "endless_step": """
        from cliffless._tools.run import trace
        trace._MOST_MODULE_CALLS = 10
        for _ in range(20):
            net(x)
    """,
    "slow_step": """
        from cliffless._tools.run import trace
        train(1)
        trace._MOST_SECONDS = 0
        while not os.path.exists("traces"):
            time.sleep(0.01)
    """,
}

# Importing PyTorch takes seconds, so each script runs in a fork of one process that has done so.
EACH_IN_A_FORK = """
import os, sys, torch._dynamo, torch._inductor.config
from cliffless import _cli
from cliffless._tools.run import trace_profiler, trace_steps

trace_steps._ENOUGH_WARM_SECONDS = trace_profiler._MOST_STEPLESS_SECONDS = 100  # For busy machines.
children = {}
for folder in sys.argv[1:]:
    children[folder] = os.fork()
    if children[folder] == 0:
        os.chdir(folder)
        for stream, name in enumerate(("stdout", "stderr"), 1):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), stream)
        os._exit(_cli.main(["run", "--trace", "traces", "script.py"]))
for folder, child in children.items():
    with open(f"{folder}/status", "w") as status:
        status.write(str(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
"""


class Result:
    def __init__(self, folder):
        self.folder = folder
        self.status = int((folder / "status").read_text())
        self.stdout, self.stderr = ((folder / name).read_text() for name in ("stdout", "stderr"))

    def per_step(self, name):
        return per_step(load(self.folder / "traces"), name)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in SCRIPTS}
    for name, folder in folders.items():
        (folder / "script.py").write_text(PRELUDE + textwrap.dedent(SCRIPTS[name]))
    server = python("-c", EACH_IN_A_FORK, *folders.values(), env={"OMP_NUM_THREADS": "1"})
    assert server.returncode == 0, server.stderr
    return {name: Result(folder) for name, folder in folders.items()}


def load(folder, rank=0):
    return json.loads(gzip.decompress((folder / f"rank{rank}.trace.json.gz").read_bytes()))


def named(recorded, prefix):
    on_host = (e for e in recorded["traceEvents"] if e.get("cat") in ("cpu_op", "user_annotation"))
    return [event for event in on_host if event["name"].startswith(prefix)]


def per_step(recorded, name):
    """How many events of this name lie wholly within each step."""
    events = named(recorded, name)
    return [
        sum(0 <= event["ts"] - step["ts"] <= step["dur"] - event["dur"] for event in events)
        for step in named(recorded, "ProfilerStep#")
    ]


def test_a_long_run_is_recorded_for_twelve_whole_steps(results):
    result = results["long"]
    assert result.status == 0, result.stderr
    for name in ("enumerate(DataLoader)", "aten::conv1d", "Optimizer.step#SGD"):
        assert result.per_step(name) == [1] * 12
    convolutions = named(load(result.folder / "traces"), "aten::conv1d")
    assert len(convolutions) == 12
    assert convolutions[0]["args"]["Input Dims"][:2] == [[2, 3, 20], [4, 3, 3]]
    assert "recorded 12 steps in traces/rank0.trace.json.gz" in result.stderr
    assert result.stderr.endswith("  cliffless diagnose traces\n")


def test_the_script_trains_on_to_the_same_weights(results):
    script = {}
    exec(PRELUDE + "train(15)", script)
    weights = torch.tensor(json.loads(results["long"].stdout))
    torch.testing.assert_close(weights, script["net"][0].bias.detach())


@pytest.mark.parametrize(
    ("script", "forward", "backward"),
    [
        ("evaluation", [1] * 12, [0] * 12),
        ("evaluation_first", [1] * 4, [1] * 4),
        ("accumulation", [4] * 4, [4] * 4),
        ("no_optimiser", [1] * 3, [0, 1, 1]),
        ("workers", [1] * 3, [1] * 3),
    ],
)
def test_steps_follow_the_script(results, script, forward, backward):
    result = results[script]
    assert result.status == 0, result.stderr
    assert result.per_step("aten::conv1d") == forward
    assert result.per_step("aten::convolution_backward") == backward


@pytest.mark.skipif(
    any(map(os.path.exists, trace._GPU_DEVICE_FILES)), reason="beside a GPU, it is not recorded"
)
@pytest.mark.parametrize(("script", "calls"), [("no_module", 3), ("no_module_nor_end", 1)])
def test_a_script_without_modules_is_recorded_from_its_start(results, script, calls):
    result = results[script]
    assert len(named(load(result.folder / "traces"), "aten::conv1d")) == calls
    assert "has no whole step" in result.stderr


def test_a_failing_script_keeps_its_status_and_its_steps(results):
    result = results["failure"]
    assert result.status == 1
    assert "KeyError: 'lost'" in result.stderr
    assert result.per_step("aten::conv1d") == [1, 1]


def test_the_scripts_own_profiler_has_the_right_of_way(results):
    result = results["own_profiler"]
    assert (result.status, result.stdout) == (0, "2\n")
    assert "no trace was written: the script started its own profiler" in result.stderr


def test_training_outlives_a_trace_that_cannot_be_written(results):
    result = results["folder_taken"]
    assert (result.status, result.stdout) == (0, "trained\n")
    assert "no trace was written: cannot write a trace to 'traces'" in result.stderr
    assert (result.folder / "traces").read_text() == "mine"


def test_a_step_without_end_is_cut_short(results):
    assert "stopped at its limit of 10 module calls" in results["endless_step"].stderr
    assert len(named(load(results["endless_step"].folder / "traces"), "aten::conv1d")) == 3
    assert "stopped at its limit of 0 s" in results["slow_step"].stderr
    assert results["slow_step"].per_step("aten::conv1d") == [1]


@pytest.mark.slow
def test_each_rank_writes_its_own_trace(tmp_path, capsys):
    """The ranks meet through files, because PyTorch's TCP store listens on every interface."""
    job = """
        torch.distributed.init_process_group(
            "gloo", f"file://{os.getcwd()}/store", rank=int(os.environ["RANK"]), world_size=2
        )
        train(3, nn.parallel.DistributedDataParallel(net))
        torch.distributed.destroy_process_group()
    """
    (tmp_path / "train.py").write_text(PRELUDE + textwrap.dedent(job))
    result = python(
        *("-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={tmp_path}/meet"),
        *("-m", "cliffless", "run", "--trace", "traces", "train.py"),
        env={"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("cliffless diagnose traces") == 1
    for rank in range(2):
        recorded = load(tmp_path / "traces", rank)
        assert recorded["distributedInfo"]["rank"] == rank
        assert (
            per_step(recorded, "aten::conv1d") == per_step(recorded, "c10d::allreduce_") == [1] * 3
        )
        assert len(named(recorded, "gloo:all_reduce")) == 3
    assert _cli.main(["diagnose", str(tmp_path / "traces"), "--json"]) == 0
    assert [run["rank"] for run in json.loads(capsys.readouterr().out)["runs"]] == [0, 1]


def test_a_script_without_pytorch_leaves_no_folder(tmp_path):
    (tmp_path / "script.py").write_text("print('done')")
    result = python("-m", "cliffless", "run", "--trace", "traces", "script.py", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "done\n")
    assert "no trace was written: PyTorch was not imported" in result.stderr
    assert not (tmp_path / "traces").exists()


@pytest.mark.parametrize(
    ("directory", "cause"),
    [
        ("", "the name is empty"),
        ("old", "it already holds rank0.trace.json.gz"),
        ("old/rank0.trace.json.gz/below", "is not a directory"),
        ("x" * 300, "File name too long"),
    ],
)
def test_a_bad_directory_is_refused_at_once(tmp_path, monkeypatch, capsys, directory, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").mkdir()
    (tmp_path / "old/rank0.trace.json.gz").write_text("earlier")
    with pytest.raises(SystemExit, match="2"):
        trace.tracer(argparse.ArgumentParser(), directory)
    assert cause in capsys.readouterr().err
    assert (tmp_path / "old/rank0.trace.json.gz").read_text() == "earlier"


def test_the_suggested_command_leaves_other_files_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my run").mkdir()
    (tmp_path / "my run/config.json").touch()
    assert TraceFile("my run", ranks.Rank()).argument() == "'my run'/rank*.trace.json.gz"
    assert TraceFile("-new", ranks.Rank()).argument() == "./-new"


@pytest.mark.parametrize(
    ("owners", "ends"),
    [("aaa", [0, 1, 2]), ("ababab", [1, 3, 5]), ("aabaab", [2, 5]), ("abc", [0, 1, 2])],
)
def test_optimisers_that_take_turns_share_a_step(owners, ends):
    assert step_ends([Return(ord(owner), time) for time, owner in enumerate(owners)]) == ends


def test_three_slow_steps_are_enough():
    def recording(*seconds):
        return Recording(None, 0, updates=[Return(0, end * 10**9) for end in seconds])

    assert recording(10, 20, 30).has_enough()
    assert not recording(10, 20).has_enough()
    assert not recording(60, 61, 62).has_enough()  # Only the cold one was slow.


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_gpu_kernels_are_recorded(tmp_path):
    (tmp_path / "script.py").write_text(PRELUDE + "x = x.cuda(); train(3, net.cuda())")
    result = python("-m", "cliffless", "run", "--trace", "traces", "script.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    recorded = load(tmp_path / "traces")
    assert per_step(recorded, "aten::conv1d") == [1] * 3
    assert any(event.get("cat") == "kernel" for event in recorded["traceEvents"])
