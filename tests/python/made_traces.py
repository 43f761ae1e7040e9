"""Writes small XSpaces, Nsight exports and rocprofv3 files. Times are in microseconds."""

import json
import sqlite3


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(tag, value):
    if isinstance(value, int):
        return varint(tag << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(tag << 3 | 2) + varint(len(value)) + value


def plane(name, lines, **stats):
    """`lines` has, by name, lists of (name, start, length, stats)."""
    kinds, keys = {}, {}

    def stats_in(tag, values):
        return b"".join(
            field(
                tag, field(1, keys.setdefault(key, len(keys) + 1)) + field(4 + (type(v) is str), v)
            )
            for key, v in values.items()
        )

    body = field(2, name) + stats_in(6, stats)
    for number, (label, events) in enumerate(lines.items()):
        line = field(1, number) + field(2, label) + field(3, 1000)
        for kind, start, length, values in events:
            times = field(2, round(start * 1e6)) + field(3, round(length * 1e6))
            line += field(
                4, field(1, kinds.setdefault(kind, len(kinds) + 1)) + times + stats_in(4, values)
            )
        body += field(3, line)
    for tag, table in (4, kinds), (5, keys):
        for text, number in table.items():
            body += field(tag, field(1, number) + field(2, field(1, number) + field(2, text)))
    return field(1, body)


def instruction(name, category, *arrays, node=""):
    text = f"%{name} = {arrays[0]} {category}({', '.join(arrays[1:])})"
    return text, {"hlo_category": category, **({"tf_op": node} if node else {})}


FULL = "bf16[128,64,64,64]{0,3,2,1:T(8,128)(2,1)}"
HEALTHY = instruction("fusion.1", "convolution fusion", FULL, FULL)


def tpu(work, steps=6, pause=10, host=(), in_loop=False):
    """Each step runs `work`, a list of (instruction, length)."""
    ops, modules, now = [], [], 0
    for _ in range(steps):
        length = sum(time for _, time in work)
        modules.append(("jit_step(7)", now, length, {}))
        ops += [("%while = () while()", now, length, {"hlo_category": "while"})] * in_loop
        for (text, stats), time in work:
            ops.append((text, now, time, stats))
            now += time
        now += pause
    lines = {"XLA Modules": modules, "XLA Ops": ops, "Async XLA Ops": [("again", 0, now, {})]}
    device = plane("/device:TPU:0", lines, device_type_string="TPU v3")
    return device + plane("/host:CPU", {"python": [("PjitFunction(step)", 0, 5, {}), *host]})


def nsight(path, graphs=False):
    """Two processes, which both call their GPU 0 and number their calls alike."""
    work = "start, end, deviceId, streamId, correlationId, globalPid"
    with sqlite3.connect(path) as database:
        database.execute("PRAGMA page_size = 512")

        def table(name, columns, rows):
            database.execute(f"CREATE TABLE {name} ({columns})")
            database.executemany(
                f"INSERT INTO {name} VALUES ({','.join('?' * len(rows[0]))})", rows
            )

        table("StringIds", "id, value", [(1, "gemm"), (2, "cudaLaunchKernel_v7000")])
        table("TARGET_INFO_GPU", "id, name", [(0, "NVIDIA L4"), (1, "NVIDIA L4")])
        table("TARGET_INFO_CUDA_DEVICE", "pid, cudaId, gpuId", [(7, 0, 0), (8, 0, 1)])
        turns = [(pid << 24, step, step * 100_000) for pid in (7, 8) for step in range(1, 4)]
        rows = [(t + 9000, t + 99_000 - (p >> 14), 0, 7, step, p, 1) for p, step, t in turns]
        kind, column = ("GRAPH_TRACE", "graphId") if graphs else ("KERNEL", "demangledName")
        table(f"CUPTI_ACTIVITY_KIND_{kind}", f"{work}, {column}", rows)
        copy = 100_000, 101_000, 0, 7, 9, 7 << 24, 64, 1, 0, 2
        table("CUPTI_ACTIVITY_KIND_MEMCPY", f"{work}, bytes, copyKind, srcKind, dstKind", [copy])
        rows = [(t + 2000, t + 4000, p + 1, step, 2) for p, step, t in turns]
        table("CUPTI_ACTIVITY_KIND_RUNTIME", "start, end, globalTid, correlationId, nameId", rows)
        product = "aten::mm, seq = 1, op_id = 2, sizes = [[3, 4], [4, 5]], input_op_ids = [(0,0)]"
        rows = [(t + 1000, t + 5000, p + 1, product) for p, _, t in turns]
        rows += [(t, t + 6000, p + 1, f"step {step}") for p, step, t in turns]
        table("NVTX_EVENTS", "start, end, globalTid, text", [*rows, (5, None, 1, "a mark")])
    database.close()
    return path


def rocprof(caches=1):
    def record(number, start, end, **others):
        times = {"start_timestamp": start * 1000, "end_timestamp": end * 1000}
        return {"thread_id": 5, "correlation_id": {"internal": number}, **times, **others}

    gpu, cpu = {"handle": 11}, {"handle": 10}
    dispatch = {"agent_id": gpu, "queue_id": {"handle": 1}, "kernel_id": 3}
    process = {
        "metadata": {"node": {"hostname": "node"}, "pid": 5},
        "agents": [
            {"id": cpu, "type": 1},
            {"id": gpu, "type": 2, "node_id": 1, "caches": [{"level": 1}] * caches}
            | {"gpu_index": 0, "product_name": "AMD Instinct MI210"},
        ],
        "strings": {
            "buffer_records": [{"operations": []}, {"operations": ["hipFree", "hipLaunchKernel"]}],
            "marker_api": [{"key": 1, "value": "forward"}],
        },
        "kernel_symbols": [
            {"kernel_id": 3, "kernel_name": "_Z4gemm", "formatted_kernel_name": "gemm"}
        ],
        "buffer_records": {
            "kernel_dispatch": [record(2, 30, 80, dispatch_info=dispatch)],
            "hip_api": [record(2, 12, 15, kind=1, operation=1)],
            "marker_api": [record(1, 10, 20, kind=0, operation=0)],
            "memory_copy": [record(3, 90, 100, src_agent_id=gpu, dst_agent_id=cpu, bytes=64)],
        },
    }
    return json.dumps({"rocprofiler-sdk-tool": [process]}).encode()
