"""`cliffless doctor` on made-up /proc and /sys trees, in the formats that Linux documents."""

import pytest

from cliffless._tools.doctor.facts import Facts, Library, Python, PyTorch
from cliffless._tools.doctor.host import read_host
from cliffless._tools.doctor.judge import judge

AVX2 = "fpu sse2 ssse3 fma avx f16c bmi1 avx2 bmi2"
CPU = "sys/devices/system/cpu/cpu"
HUGE_PAGES = "sys/kernel/mm/transparent_hugepage/enabled"
RELEASE = "proc/sys/kernel/osrelease"
MOUNTS = "proc/self/mountinfo"
ROOT_MOUNT = "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
CGROUP = "sys/fs/cgroup"
WSL2 = "5.15.167.4-microsoft-standard-WSL2"

# Four cores with two hyper-threads each, in a cgroup without a quota.
HEALTHY = {
    RELEASE: "6.8.0-45-generic\n",
    "proc/cpuinfo": f"processor\t: 0\nmodel name\t: Some CPU\nflags\t\t: {AVX2}\n\n" * 8,
    "proc/uptime": "10000.25 70000.50\n",
    "proc/self/status": "Name:\tpython\nTHP_enabled:\t1\n",
    "proc/self/cgroup": "0::/pod/job\n",
    MOUNTS: ROOT_MOUNT + "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n",
    f"{CGROUP}/pod/job/cpu.max": "max 100000\n",
    HUGE_PAGES: "always [madvise] never\n",
    f"{CPU}0/cpufreq/scaling_max_freq": "4000000\n",
    f"{CPU}0/cpufreq/cpuinfo_max_freq": "4000000\n",
    f"{CPU}0/thermal_throttle/core_throttle_total_time_ms": "1200\n",
    **{f"{CPU}{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}\n" for n in range(8)},
}


def statistics(periods, throttled):
    counts = f"nr_periods {periods}\nnr_throttled {throttled}\n"
    return f"usage_usec 9000000\n{counts}throttled_usec 2500000\n"


def host_of(root, changes=None, affinity=range(8)):
    for name, text in (HEALTHY | (changes or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_host(root, affinity)


def findings_of(host, threads=4, pytorch_isa="AVX2", isa="avx2", **environment):
    python = Python(PyTorch("2.10.0", threads, pytorch_isa) if threads else None)
    return judge(Facts(host, Library(isa), python, environment=environment))


def kinds(findings):
    return [finding.kind for finding in findings]


def test_a_healthy_machine_gets_no_finding(tmp_path):
    host = host_of(tmp_path)
    assert (host.processor, host.instruction_set, host.huge_pages) == (
        "Some CPU",
        "avx2",
        "madvise",
    )
    assert (host.allowed_cpus, host.allowed_cores, host.usable_cpus) == (8, 4, 8)
    assert findings_of(host) == findings_of(host, threads=None) == []


def test_absent_files_give_no_finding(tmp_path):
    assert findings_of(read_host(tmp_path, range(4))) == []


@pytest.mark.parametrize("junk", [b"", b"\xff\xfe\x00 - : 0", b"nan inf", b"-1 0", b"1e999 1"])
def test_unreadable_files_give_no_finding(tmp_path, junk):
    for name in (*HEALTHY, f"{CGROUP}/pod/job/cpu.stat"):
        assert findings_of(host_of(tmp_path, {name: junk})) == [], name


@pytest.mark.parametrize(
    ("changes", "kind", "evidence"),
    [
        ({"proc/cpuinfo": "flags\t: sse2 ssse3 avx\n"}, "instruction_set", "lacks AVX2"),
        ({HUGE_PAGES: "always madvise [never]\n"}, "huge_pages", "never"),
        ({"proc/self/status": "THP_enabled:\t0\n"}, "huge_pages", "THP_enabled: 0"),
        ({f"{CPU}0/cpufreq/scaling_max_freq": "1200000\n"}, "cpu_throttling", "1200 MHz"),
        (
            {f"{CPU}5/thermal_throttle/core_throttle_total_time_ms": "900000\n"},
            "cpu_throttling",
            "900 s of the 10,000 s",
        ),
        ({RELEASE: "4.4.0-19041-Microsoft\n"}, "wsl1", "4.4.0-19041-Microsoft"),
        (
            {
                f"{CGROUP}/pod/cpu.max": "400000 100000\n",
                f"{CGROUP}/pod/cpu.stat": statistics(2000, 500),
            },
            "quota_throttling",
            "500 of 2,000 periods, for 2.50 s",
        ),
    ],
)
def test_a_fault_of_the_host_is_found_alone(tmp_path, changes, kind, evidence):
    [finding] = findings_of(host_of(tmp_path, changes))
    assert finding.kind == kind
    assert evidence in finding.evidence


@pytest.mark.parametrize("counts", [(2000, 10), (20, 15)])
def test_rare_or_early_throttling_is_no_finding(tmp_path, counts):
    files = {
        f"{CGROUP}/pod/cpu.max": "400000 100000",
        f"{CGROUP}/pod/cpu.stat": statistics(*counts),
    }
    assert findings_of(host_of(tmp_path, files)) == []


def test_the_tightest_quota_above_bounds_the_threads(tmp_path):
    files = {f"{CGROUP}/pod/cpu.max": "150000 100000", f"{CGROUP}/pod/job/cpu.max": "300000 100000"}
    host = host_of(tmp_path, files)
    [finding] = findings_of(host)
    assert (finding.kind, finding.code) == ("too_many_threads", "export OMP_NUM_THREADS=2")
    assert "a quota of 1.5 in /sys/fs/cgroup/pod/cpu.max" in finding.evidence
    assert findings_of(host, threads=2, OMP_NUM_THREADS="2") == []


def test_a_version_1_quota_is_read_where_only_its_subtree_is_mounted(tmp_path):
    folder = f"{CGROUP}/cpu,cpuacct"
    files = {
        "proc/self/cgroup": "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n",
        MOUNTS: f"31 22 0:27 /docker/abc /{folder} ro master:9 - cgroup cgroup rw,cpu,cpuacct\n",
        f"{folder}/cpu.cfs_quota_us": "100000\n",
        f"{folder}/cpu.cfs_period_us": "50000\n",
        f"{folder}/cpu.stat": "nr_periods 300\nnr_throttled 90\nthrottled_time 4000000000\n",
    }
    host = host_of(tmp_path, files)
    assert [(quota.cpus, quota.throttled_seconds) for quota in host.quotas] == [(2, 4)]
    assert kinds(findings_of(host)) == ["too_many_threads", "quota_throttling"]
    assert host_of(tmp_path, files | {f"{folder}/cpu.cfs_quota_us": "-1\n"}).quotas == ()


def test_threads_are_held_against_affinity(tmp_path):
    host = host_of(tmp_path, affinity={0, 4})  # One core.
    [finding] = findings_of(host)
    assert "4 threads on 2 usable CPUs" in finding.summary
    assert finding.code == "export OMP_NUM_THREADS=1"


@pytest.mark.parametrize(
    ("settings", "kind", "subject"),
    [
        ({"threads": 1, "OMP_NUM_THREADS": "1"}, "too_few_threads", "PyTorch"),
        ({"threads": None, "OMP_NUM_THREADS": "64,2"}, "too_many_threads", "OpenMP"),
        ({"CLIFFLESS_NUM_THREADS": "16"}, "too_many_threads", "cliffless's array interface"),
        ({"isa": "baseline", "CLIFFLESS_MAX_ISA": "baseline"}, "instruction_set", "cliffless"),
        (
            {"pytorch_isa": "DEFAULT", "ATEN_CPU_CAPABILITY": "default"},
            "instruction_set",
            "PyTorch",
        ),
        ({"ONEDNN_MAX_CPU_ISA": "SSE41"}, "instruction_set", "oneDNN"),
        ({"MKL_ENABLE_INSTRUCTIONS": "AVX"}, "instruction_set", "MKL"),
        ({"MALLOC_TRIM_THRESHOLD_": "65536"}, "allocator", "MALLOC_TRIM_THRESHOLD_"),
        ({"MALLOC_PERTURB_": "165"}, "allocator", "MALLOC_PERTURB_"),
        (
            {"GLIBC_TUNABLES": "glibc.malloc.arena_max=2:glibc.malloc.mmap_threshold=0x20000"},
            "allocator",
            "glibc.malloc.mmap_threshold in GLIBC_TUNABLES",
        ),
    ],
)
def test_a_harmful_variable_is_found_alone(tmp_path, settings, kind, subject):
    [finding] = findings_of(host_of(tmp_path), **settings)
    assert (finding.kind, finding.subject) == (kind, subject)


@pytest.mark.parametrize(
    "settings",
    [
        {"threads": 8, "OMP_NUM_THREADS": "8"},
        {"threads": None, "OMP_NUM_THREADS": "many"},
        {"CLIFFLESS_MAX_ISA": "avx512", "ONEDNN_MAX_CPU_ISA": "AVX2_VNNI"},
        {"DNNL_MAX_CPU_ISA": "DEFAULT"},
        {"MALLOC_TRIM_THRESHOLD_": "-1", "MALLOC_MMAP_THRESHOLD_": "1073741824"},
        {"MALLOC_PERTURB_": "0"},
    ],
)
def test_a_harmless_variable_is_no_finding(tmp_path, settings):
    assert findings_of(host_of(tmp_path), **settings) == []


def test_another_c_library_wants_a_preloaded_allocator(tmp_path):
    host, library = host_of(tmp_path), Library("avx2", is_glibc=False)
    assert kinds(judge(Facts(host, library))) == ["allocator"]
    assert judge(Facts(host, library, environment={"LD_PRELOAD": "libmimalloc.so"})) == []


def test_arm_is_not_asked_for_avx(tmp_path):
    host = host_of(tmp_path, {"proc/cpuinfo": "processor\t: 0\nFeatures\t: fp asimd evtstrm\n"})
    assert host.instruction_set == "neon"
    assert findings_of(host, pytorch_isa="DEFAULT", isa="neon") == []


@pytest.mark.parametrize(
    ("directory", "drives"), [("/mnt/my disk/data", ["/mnt/my disk"]), ("/home/user", [])]
)
def test_wsl_2_warns_of_a_windows_drive(tmp_path, directory, drives):
    drive = r"90 22 0:50 / /mnt/my\040disk rw,noatime - 9p D:\134 rw,aname=drvfs;path=D:\;uid=1000"
    host_of(tmp_path)
    (tmp_path / "proc/self/cwd").symlink_to(directory)
    host = host_of(tmp_path, {RELEASE: WSL2, MOUNTS: ROOT_MOUNT + drive})
    assert host.wsl == 2
    assert [finding.subject for finding in findings_of(host)] == drives


def test_a_card_without_a_driver_is_found_on_the_bus(tmp_path):
    bus = "sys/bus/pci/devices"
    audio = {f"{bus}/0000:01:00.1/vendor": "0x10de\n", f"{bus}/0000:01:00.1/class": "0x040300\n"}
    card = {f"{bus}/0000:01:00.0/vendor": "0x10de\n", f"{bus}/0000:01:00.0/class": "0x030200\n"}
    assert findings_of(host_of(tmp_path, audio)) == []
    [finding] = findings_of(host_of(tmp_path, card))
    assert finding.kind == "gpu_driver"
    assert "0000:01:00.0" in finding.evidence
