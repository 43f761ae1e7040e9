"""`cliffless.profile`, the notebook's magic, and the summary that both share with `run`."""

import dataclasses
import json
import re
import sys

import nbclient
import nbformat
import pytest
import torch
from torch import nn

import cliffless
import cliffless.torch
from cliffless._tools.bench.roofline import Work
from cliffless._tools.report import ReportFile
from cliffless._tools.run import modules, report, text
from cliffless._tools.run.ranks import Rank
from cliffless._tools.run.summary import Comparison, Pace, Row, Run, Warm
from cliffless.torch import _switch
from cliffless.torch._conv.calls import Forward


class Speech(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv1d(3, 8, 3)
        self.blocks = nn.ModuleList(nn.Conv1d(8, 8, 3, padding=1) for _ in range(12))
        self.memory = nn.GRU(8, 4)

    def transcribe(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return self.memory(x.permute(2, 0, 1))[0]


def test_modules_are_named_in_both_passes_and_their_lengths_merged(tmp_path, monkeypatch):
    monkeypatch.setattr("cliffless._tools.bench.probes._SECONDS_PER_PROBE", 1e-9)
    model = Speech()
    with cliffless.profile() as result:
        for length in range(20, 40):
            model.transcribe(torch.randn(1 + length % 2, 3, length)).sum().backward()
    assert not _switch._active
    assert result.passed is None
    assert len(str(result).splitlines()) <= 25
    assert "4 more layers" in str(result)
    found = {module.name: module for module in modules.costliest_first(result._run)}
    assert found.keys() == {"stem", "memory", *(f"blocks.{i}" for i in range(12))}
    assert {module.calls for module in found.values()} == {20}
    assert found["stem"].layer == "conv (1..2)×3×(20..39) → 8 kernel 3"
    backward = [row for row in result._run.rows if row.direction == "backward"]
    assert {sum(row.uses[n].calls for row in backward if n in row.uses) for n in found} == {20}
    result.save(tmp_path / "out.json")
    assert len(json.loads((tmp_path / "out.json").read_text())["modules"]) == 14
    with pytest.raises(ValueError, match=r"must end in \.html or \.json"):
        result.save(tmp_path / "out.txt")


def test_blocks_nest_and_keep_the_callers_choice():
    layer, x = nn.Conv1d(3, 8, 3), torch.randn(2, 3, 20)
    cliffless.torch.enable(exclude=["norm"])
    with cliffless.profile(compare=True, check=True) as outer:
        layer(x)
        with cliffless.profile() as inner:
            layer(x)
            assert "has not ended" in str(inner)
        layer(x)
    assert _switch._active
    assert "norm" not in _switch._active
    assert [[row.calls for row in each._run.rows] for each in (outer, inner)] == [[3], [1]]
    assert outer.passed
    gain, verdict, *_ = (line for line in str(outer).splitlines() if "was busy" not in line)
    assert re.match(r"cliffless: The whole step ran an estimated [\d.]+×", gain)
    assert verdict.startswith("Check passed")


def test_a_failed_check_and_an_exception(monkeypatch):
    run = Forward.run
    monkeypatch.setattr(Forward, "run", lambda self, operands: run(self, operands) * 1.01)
    model = nn.ModuleDict({"<b>": nn.Conv1d(3, 8, 3)})
    model.forward = lambda x: [model["<b>"](x)][1]
    with pytest.raises(IndexError), cliffless.profile(check=True) as result:
        model(torch.randn(2, 3, 20))
    assert result.passed is False
    assert "Check FAILED" in str(result)
    assert "<td>ModuleDict.&lt;b&gt;</td>" in result._repr_html_()
    assert not _switch._active


def made_up(layers, seconds_in_run=1.0):
    """Each layer has 10 warm calls, which in the replay take 1 s in all, and on stock 3 s."""
    run = Run(100.0, "avx2", True, Rank(), None, threads=2)
    for index in range(layers):
        row = Row(f"conv 1×{index}×9 → 4 kernel 3", "forward", ("direct",))
        row.count(f"net.{index}", 11, 1.1 * seconds_in_run, Work(1, 1))
        row.comparison, row.warm = Comparison(0.1, 0.3), Warm(10, seconds_in_run, 4.0, 0.4)
        run.rows.append(row)
    steps = sum(row.warm.usual_span for row in run.rows)
    run.pace = Pace(100.0, 1.1 * layers, {"Linear": 30}, steps, {row.key: 10 for row in run.rows})
    return run


def test_the_gain_is_that_of_the_whole_step():
    lines = text.render(made_up(2)).splitlines()
    assert "1.50× as fast as on stock PyTorch (our layers alone: 3.00×)" in lines[1]
    assert "The rest: Linear 30%." in lines
    assert not any("busy" in line for line in lines)


def test_a_pause_between_two_steps_is_no_part_of_a_step():
    assert Warm(10, 1.0, 9 * 0.4 + 60, 60).usual_span == pytest.approx(4)


def test_a_busy_machine_is_flagged():
    assert "busy: 2 layers ran up to 3.5× slower" in text.render(made_up(2, seconds_in_run=3.5))
    assert "busy" not in text.render(dataclasses.replace(made_up(2, 3.5), seconds=1000.0))
    run = made_up(1, seconds_in_run=3.5)
    run.rows[0].comparison = Comparison(0.1, 30, is_disturbed=True)
    assert "busy during the replay" in text.render(run).splitlines()[2]


def test_a_report_has_one_headline_and_short_evidence(tmp_path):
    file = ReportFile("out.html", tmp_path / "out.html")
    report.write(file, "train.py", made_up(5, seconds_in_run=4))
    page = (tmp_path / "out.html").read_text()
    assert re.search(r'class="verdict">The whole step [^<]*3.00×\)\.</p><p class="answer">', page)
    assert page.count("forward: 4.0×") == 3
    assert "; and 2 more" in page


@pytest.mark.parametrize("is_disturbed", [False, True])
def test_a_disturbed_replay_is_no_reason_to_give_a_layer_back(is_disturbed):
    run = made_up(1)
    run.rows[0].comparison = Comparison(0.3, 0.1, is_disturbed)
    kinds = [finding.kind for finding in report._findings(run)]
    assert kinds == ([] if is_disturbed else ["slower_than_pytorch"])


def test_the_costliest_declines_are_named_with_a_remedy():
    run = made_up(1)
    run.declined_seconds = {"silu: gaps": 1, "batch_norm: dtype is float64": 3, "elu: gaps": 2}
    run.declined = dict.fromkeys(run.declined_seconds, 1)
    first, second = text.remarks(run)
    assert first.startswith("Declined: batch_norm: dtype is float64 (1 call, 3")
    assert first.endswith("3% of the run). Remedy: run these layers in float32.")
    assert second.startswith("Declined: elu")
    assert second.endswith("(1 more like this.)")


def test_the_worst_summary_fits_one_screen():
    run = made_up(50, seconds_in_run=4)
    for row in run.rows:
        row.errors, row.uncompared = {"output": 1.0}, "crashed"
    run.declined = {f"lstm: reason {i}": 1 for i in range(9)}
    run.obstacles, run.gpu, run.traced = ["One.", "Two."], ["GPU", "more"], "\na\nb\n"
    run.allocator_left, run.engines["graph"] = "for a reason", 1
    assert len(text.render(run).splitlines()) <= 25
    assert text.render(run, verbose=True).count("relative error") == 50


def test_the_magic_in_a_real_kernel(tmp_path, monkeypatch):
    spec = tmp_path / "kernels" / "ours"
    spec.mkdir(parents=True)
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (spec / "kernel.json").write_text(json.dumps({"argv": argv, "display_name": "ours"}))
    for name in ("JUPYTER_PATH", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    cells = [
        "%load_ext cliffless",
        "import torch; layer, x = torch.nn.Conv1d(3, 8, 3), torch.ones(2, 3, 9); y = layer(x)",
        "%%cliffless --check --report out.html\nz = layer(x)\nz.shape[1]",
        "%%cliffless\n1 / 0",
        "%%cliffless --fast\n1",
        "%%cliffless --report 'a\n1",
        "%%cliffless\n1;",
        "import cliffless.torch; z = layer(z[:, :3]); cliffless.torch.stats()['ran']",
    ]
    book = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    client = nbclient.NotebookClient(book, kernel_name="ours", timeout=120, allow_errors=True)
    client.create_kernel_manager().transport = "ipc"
    client.execute()
    outputs = [cell.outputs for cell in book.cells[2:]]
    (summary, value), (error,), (usage,), (quote,), (silenced,), (stats,) = outputs
    assert "No closing quotation" in quote.text
    assert silenced.output_type == "display_data"
    assert "Check passed" in summary.data["text/plain"]
    assert "<td>Conv1d</td><td>1</td>" in summary.data["text/html"]
    assert value.data["text/plain"] == "8"
    assert error.ename == "ZeroDivisionError"
    assert "--fast" in usage.text
    assert stats.data["text/plain"] == "{'convolution': 3}"
    assert "Check passed" in (tmp_path / "out.html").read_text()
