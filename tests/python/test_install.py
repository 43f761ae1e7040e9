"""What a build hands to its users. `make test-install` has the checks that need fresh builds."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cliffless import _native

ROOT = Path(__file__).resolve().parents[2]
EXTENSION = Path(_native.__file__).resolve()
BUILD = EXTENSION.parents[1]

pytestmark = pytest.mark.skipif(
    not (BUILD / "CMakeCache.txt").exists(), reason="the extension is not in a build directory"
)


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after the install, so that no path into it can be written down."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "prefix")


def test_the_example_builds_outside_the_tree_and_learns(prefix, tmp_path):
    source = shutil.copytree(ROOT / "examples/cpp", tmp_path / "source")
    strict = "-DCMAKE_CXX_FLAGS=-Wall -Werror"
    run("cmake", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", strict)
    run("cmake", "--build", tmp_path)
    output = run(tmp_path / "train_layer")
    errors = [float(error) for error in re.findall(r"step \d+: (\S+)", output)]
    assert errors[0] > 1 > 1e-3 > errors[-1]


def test_the_installed_headers_are_the_public_ones_and_need_no_others(prefix):
    headers = {path.relative_to(prefix / "include"): path for path in prefix.rglob("*.h")}
    assert set(headers) == {Path("cliffless", path.name) for path in ROOT.glob("include/*/*.h")}
    for header in headers.values():
        included = re.findall(r'#include ["<](.+\.h)[">]', header.read_text())
        assert set(map(Path, included)) <= set(headers), header
    for script in prefix.rglob("*.cmake"):
        assert str(ROOT) not in script.read_text()


def test_the_library_makes_only_the_public_api_visible(prefix):
    """So a user's shared library that links it exports no more."""
    declarations = "".join(header.read_text() for header in prefix.rglob("*.h"))
    public = re.findall(r"(?:class|struct) CLIFFLESS_API (\w+)", declarations)
    public += re.findall(r"(?m)^CLIFFLESS_API [^(]*?(\w+)\(", declarations)
    [library] = prefix.rglob("libcliffless.a")
    symbols = run("readelf", "--syms", "--wide", "--demangle", library)
    pattern = (
        r"(?m)(?:GLOBAL|WEAK|UNIQUE) +DEFAULT +\d+ (?:[\w ]+ for )?(?:cliffless|hwy)::([\w:]+)"
    )
    visible = [name.split("::") for name in re.findall(pattern, symbols)]
    assert ["ConvPlan", "forward"] in visible
    assert [name for name in visible if name[0] not in public or len(name) > 2] == []


def test_the_licences_of_linked_code_are_installed_beside_the_extension(tmp_path):
    run("cmake", "--install", BUILD, "--component", "python", "--prefix", tmp_path)
    files = (tmp_path / "cliffless/third-party-licences").iterdir()
    texts = {file.stem: file.read_text() for file in files}
    assert set(texts) - {"zlib"} == {"highway", "nanobind", "protozero", "rapidjson", "robin_map"}
    for text in texts.values():
        assert re.search("(?i)copyright.*warrant", text, re.DOTALL)
        assert "#include" not in text
        assert "Files: debian/" not in text


def write_highway(folder, header, version):
    (folder / "hwy").mkdir(parents=True)
    (folder / "LICENSE").write_text(f"The licence of the {folder.name} copy")
    (folder / "hwy/highway.h").touch()
    parts = zip(("MAJOR", "MINOR", "PATCH"), version, strict=False)
    (folder / "hwy" / header).write_text("".join(f"#define HWY_{n} {v}\n" for n, v in parts))


def test_a_highway_that_is_too_old_gives_way_to_the_download(tmp_path):
    system, download, build = tmp_path / "system", tmp_path / "download", tmp_path / "build"
    write_highway(download, "highway.h", (1, 0, 3))
    for header, version, used in [
        ("highway.h", (0, 16, 0), download),
        ("highway.h", (1, 0, 3), system),
        ("highway.h", (1, 0, 2), download),
        ("base.h", (1, 2, 0), system),
        ("highway.h", (), download),
    ]:
        shutil.rmtree(system, ignore_errors=True)
        write_highway(system, header, version)
        run(
            *("cmake", "-S", ROOT, "-B", build, f"-DCMAKE_INCLUDE_PATH={system}"),
            f"-DFETCHCONTENT_SOURCE_DIR_HIGHWAY={download}",
            *("-DCLIFFLESS_BUILD_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"),
        )
        commands = (build / "compile_commands.json").read_text()
        assert [f for f in (system, download) if f"-isystem {f} " in commands] == [used]
        notice = (build / "python/third-party-licences/highway.txt").read_text()
        assert notice == (used / "LICENSE").read_text()


def test_the_extension_exports_only_its_entry_point():
    symbols = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", EXTENSION)
    assert symbols.split() == ["PyInit__native"]


def test_nothing_is_compiled_for_this_processor_alone():
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        if not Path(entry["file"]).is_relative_to(ROOT / "bench"):
            assert not re.search(r" -m(arch|cpu|avx|fma|sse)", entry["command"]), entry["file"]
