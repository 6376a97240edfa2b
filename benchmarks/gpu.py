"""`gpuqual run` on the first GPU, against plain torch. Exits with 1 if a target is missed."""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from turns import Row, in_turns, show

ALONE = {"concurrency": "alone"}
READINGS = {  # ours: its metric, its labels, and torch's reading that it must match
    "copy": ("memory.bandwidth", {"kernel": "copy"}, "device copy"),
    "triad": ("memory.bandwidth", {"kernel": "triad"}, "device copy"),
    "host to device": ("transfer.bandwidth", {"direction": "h2d", **ALONE}, "host to device"),
    "device to host": ("transfer.bandwidth", {"direction": "d2h", **ALONE}, "device to host"),
    "GEMM bf16": ("compute.throughput", {"kernel": "gemm", "dtype": "bf16"}, "matmul"),
}
SHARE_OF_CEILING = 0.90
MOST_SPREAD = 0.01


def ours(allow_cpu: bool) -> dict[str, Any]:
    """Our valid readings by name, and the memory's ceiling."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--gpus=0", "--only=memory,compute", "--json", "-o", f"{folder}/run", *["--allow-cpu"] * allow_cpu]
        done = subprocess.run([sys.executable, "-m", "gpuqual", "run", *flags], capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    report = json.loads(done.stdout)
    found = {"ceiling": next((each.get("ceiling") for each in report["comparisons"] if each["what"] == "triad"), None)}
    for name, (metric, labels, _) in READINGS.items():
        like = [each for each in report["measurements"] if each["metric"] == metric and each["valid"]]
        if not (values := [each["value"] for each in like if labels.items() <= each["labels"].items()]):
            sys.exit(f"no valid reading of {name}: {report['headline']}")
        found[name] = values[0]
    return found


def torch_readings(allow_cpu: bool) -> dict[str, Any]:
    import torch

    on_gpu = torch.cuda.is_available() or not allow_cpu
    device, wait = ("cuda", torch.cuda.synchronize) if on_gpu else ("cpu", torch.cpu.synchronize)

    def rate(amount: float, work: Callable[[], object], repeats: int) -> float:
        rates = []
        for _ in range(7):
            wait()
            start = time.perf_counter()
            for _ in range(repeats if on_gpu else 1):
                work()
            wait()
            rates.append(amount * (repeats if on_gpu else 1) / (time.perf_counter() - start))
        return statistics.median(rates[2:])

    source = torch.rand(2**29 if on_gpu else 2**26, device=device)
    target, host = torch.empty_like(source), torch.rand(2**26, pin_memory=on_gpu)
    part, size = target[: len(host)], 8192 if on_gpu else 256
    a, b, product = (torch.randn(size, size, device=device, dtype=torch.bfloat16) for _ in range(3))
    return {
        "device copy": rate(2 * source.nbytes / 1e9, lambda: target.copy_(source), 16),
        "host to device": rate(host.nbytes / 1e9, lambda: part.copy_(host, non_blocking=True), 4),
        "device to host": rate(host.nbytes / 1e9, lambda: host.copy_(part, non_blocking=True), 4),
        "matmul": rate(2 * size**3 / 1e12, lambda: torch.matmul(a, b, out=product), 16),
    }


def peer(allow_cpu: bool) -> dict[str, Any]:
    """In a process that ends, so that gpuqual finds the GPU idle."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(torch_readings, [allow_cpu])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # so that torch's first GPU is gpuqual's
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--allow-cpu", action="store_true", help="try this script where there is no GPU")
    arguments = parser.parse_args()
    rounds = in_turns(partial(ours, arguments.allow_cpu), partial(peer, arguments.allow_cpu), arguments.rounds)
    rows = []
    for name, (metric, _, theirs) in READINGS.items():
        unit = "TFLOP/s" if metric == "compute.throughput" else "GB/s"
        rows.append(Row(name, unit, f"torch {theirs}", [(mine[name], other[theirs]) for mine, other in rounds]))
        if metric == "memory.bandwidth" and (ceiling := rounds[0][0]["ceiling"]):
            rows.append(Row(name, unit, "the ceiling", [(mine[name], ceiling) for mine, _ in rounds], SHARE_OF_CEILING))
    met = show(rows)
    print(f"\n| reading | range between runs | target under {MOST_SPREAD:.0%} |\n|---|---|---|")
    for name in READINGS:
        values = [mine[name] for mine, _ in rounds]
        spread = (max(values) - min(values)) / statistics.median(values)
        met &= spread < MOST_SPREAD
        print(f"| {name} | {spread:.2%} | {'met' if spread < MOST_SPREAD else 'missed'} |")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
