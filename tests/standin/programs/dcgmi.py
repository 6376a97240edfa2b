"""A stand-in for `dcgmi diag -r LEVEL -j`, in the JSON of DCGM 2, 3.3 or 4.

Like the real one, it sees memory faults, wrong results and narrow links, and passes a GPU that is merely slow.
"""

import argparse
import json
import sys
from pathlib import Path

# Category, level, the name in version 4, and the name before it.
TESTS = [
    ("Deployment", 1, "software", "Persistence Mode"),
    ("Integration", 2, "pcie", "PCIe"),
    ("Hardware", 2, "memory", "GPU Memory"),
    ("Hardware", 3, "diagnostic", "Diagnostic"),
    ("Stress", 3, "memory_bandwidth", "Memory Bandwidth"),
    ("Stress", 3, "targeted_stress", "Targeted Stress"),
    ("Stress", 3, "targeted_power", "Targeted Power"),
    ("Stress", 4, "memtest", "Memtest"),
]
LEVELS = {"1": 1, "2": 2, "3": 3, "4": 4, "short": 1, "medium": 2, "long": 3, "xlong": 4}
ISOLATE, CONFIGURATION = 2, 5


def trouble(test, number, gpu, dcgm):
    """An error's id, severity and text."""
    if test == "software" and dcgm["withheld"]:
        return 20, CONFIGURATION, "The number of devices NVML returns is different than the number of devices in /dev."
    if test == "software" and not dcgm["persistence_mode"]:
        return 29, CONFIGURATION, f"Persistence mode for GPU {number} is disabled."
    if test == "pcie" and gpu["narrow"]:
        return 46, CONFIGURATION, f"GPU {number} is running at PCI link width {gpu['lanes']}X, below the minimum of 16."
    if test in ("memory", "memtest") and gpu["bad_memory"]:
        return 58, ISOLATE, f"A memory mismatch was detected on GPU {number}."
    if test == "diagnostic" and gpu["miscalculates"]:
        return 52, ISOLATE, f"Found 1 faulty memory elements on GPU {number}."
    return None


def result(version, number, error):
    who = {2: {"gpu_ids": str(number)}, 3: {"gpu_id": str(number)}}.get(version)
    who = who or {"entity_group": "GPU", "entity_group_id": 1, "entity_id": number}
    if not error:
        return who | {"status": "Pass"}
    warning = {"error_category": 8, "error_id": error[0], "error_severity": error[1], "warning": error[2]}
    return who | {"status": "Fail", "warnings": error[2] if version == 2 else [warning]}


def diagnose(dcgm, level, numbers):
    version, categories, severities = dcgm["version"], {}, set()
    for category, _, name, older_name in (test for test in TESTS if test[1] <= level):
        errors = {number: trouble(name, number, dcgm["gpus"][number], dcgm) for number in numbers}
        severities |= {error[1] for error in errors.values() if error}
        test = {"name": name if version == 4 else older_name, "results": [result(version, *e) for e in errors.items()]}
        if version == 4:
            test["test_summary"] = {"status": "Fail" if any(errors.values()) else "Pass"}
        categories.setdefault(category, []).append(test)
    body = {"test_categories": [{"category": name, "tests": tests} for name, tests in categories.items()]}
    print(json.dumps({"DCGM Diagnostic" if version == 4 else "DCGM GPU Diagnostic": body}, indent="\t"))
    return 205 if ISOLATE in severities else 226 if severities else 0


def discover(dcgm):
    rule = f"+{'-' * 8}+{'-' * 70}+"
    print(f"{len(dcgm['gpus'])} GPUs found.\n{rule}\n| GPU ID | {'Device Information':69}|\n{rule}")
    for number, gpu in enumerate(dcgm["gpus"]):
        rows = (
            (number, f"Name: {gpu['name']}"),
            ("", f"PCI Bus ID: {gpu['bus_id']}"),
            ("", f"Device UUID: {gpu['uuid']}"),
        )
        print(*(f"| {left:<7}| {right:69}|" for left, right in rows), rule, sep="\n")


def main(description, *arguments):
    dcgm = json.loads(Path(description).read_text())["dcgm"]
    if arguments in (("--version",), ("-v",)):
        return print(f"\ndcgmi  version: {({2: '2.4.7', 3: '3.3.9', 4: '4.2.3'})[dcgm['version']]}")
    if not dcgm["host_engine"]:
        print("Error: unable to establish a connection to the specified host: localhost")
        print("Error: Unable to connect to host engine. Host engine connection invalid/disconnected.")
        return 235
    if arguments in (("discovery", "-l"), ("discovery", "--list")):
        return discover(dcgm)
    parser = argparse.ArgumentParser(prog="dcgmi")
    parser.add_argument("command", choices=["diag"])
    parser.add_argument("-r", "--run", choices=LEVELS, required=True)
    parser.add_argument("-j", "--json", action="store_true", required=True)
    parser.add_argument("-i", "--gpuList", "--entity-id", dest="gpus")
    asked = parser.parse_args(arguments)
    numbers = [int(number) for number in asked.gpus.split(",")] if asked.gpus else range(len(dcgm["gpus"]))
    return diagnose(dcgm, LEVELS[asked.run], numbers)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
