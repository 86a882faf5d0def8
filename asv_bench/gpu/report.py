"""The results of the times stage as files: times.json for programs, table.md for people."""

import json

from ..table import TARGETS, markdown, number

EMULATED = (
    "**Emulated.** The GPUs here are stand-ins that compute on the CPU, and the inputs are "
    "far smaller than the rows say. No figure below says anything about a GPU."
)
LEGEND = (
    "Times are the best of up to five warm, synchronised runs with the input on the device. "
    '"Gain" is the best CPU time over the best GPU time, and "kernels\' gain" a GPU\'s time '
    "without the CUDA kernels over its time with them. An error is the relative L2 distance "
    "of the first 64 items from NumPy's in float64 without Numba; for a training step, that of "
    "the forward pass from PyTorch's on the CPU in float64. Memory is the device's peak beyond "
    "the input, the result included; JAX's is sampled, and may miss a brief peak."
)


def write(folder, results):
    """Replace both files, so that neither is ever half written."""
    for name, text in [("times.json", json.dumps(results, indent=1)), ("table.md", table(results))]:
        (partial := folder / f"{name}.part").write_text(text + "\n", encoding="utf-8")
        partial.replace(folder / name)


def summary(cell):
    """One measurement in a line."""
    peak = f", {number(cell['peak'], 1e-6)} MB" if "peak" in cell else ""
    return f"{number(cell['seconds'], 1e3)} ms, error {cell['error']:.0e}{peak}"


def _ratio(first, second):
    timed = "seconds" in first and "seconds" in second
    return number(first["seconds"] / second["seconds"]) if timed else ""


def table(results):
    """A row for each case, with its time and error on each target and its memory on each GPU."""
    found = results["targets"]
    present = [x for x in TARGETS if found.get(x, {}).get("status") == "ok"]
    cpus, gpus = ([x for x in present if ("cuda" in x) == side] for side in (False, True))
    cells = {(cell["row"], cell["target"]): cell for cell in results["cells"]}
    # Each library's array route, and the same library with the CUDA kernels on.
    rivals = [(x, f"{x}-kernels") for x in gpus if f"{x}-kernels" in gpus]
    body = []
    for name in results["rows"]:
        row = {target: cells.get((name, target), {}) for target in present}
        cpu, gpu = (
            [row[x]["seconds"] for x in side if "seconds" in row[x]] for side in (cpus, gpus)
        )
        if any(cell.get("status", "skipped") != "skipped" for cell in row.values()):
            body.append(
                [name]
                + [
                    number(row[x].get("seconds"), 1e3) or row[x].get("status", "")
                    for x in cpus + gpus
                ]
                + [number(min(cpu) / min(gpu)) if cpu and gpu else ""]
                + [_ratio(row[x], row[y]) for x, y in rivals]
                + [f"{row[x]['error']:.0e}" if "error" in row[x] else "" for x in cpus + gpus]
                + [number(row[x].get("peak"), 1e-6) for x in gpus]
            )
    head = [
        "case (emulated)" if results["emulated"] else "case",
        *(f"{TARGETS[x]}, ms" for x in cpus + gpus),
        "gain",
        *(f"{TARGETS[x]}, kernels' gain" for x, _ in rivals),
        *(f"{TARGETS[x]}, error" for x in cpus + gpus),
        *(f"{TARGETS[x]}, MB" for x in gpus),
    ]
    machines = [f"- {x}: {found[x]['library']} on {found[x]['hardware']}" for x in present]
    gaps = [{"target": x, "row": "every row", **about} for x, about in found.items()]
    notes = [
        f"- {x['target']}, {x['row']}: {x['status']}, {x['note']}"
        for x in gaps + results["cells"]
        if "note" in x
    ]
    parts = [
        "# CPU against GPU" + ", emulated" * results["emulated"],
        EMULATED * results["emulated"],
        "\n".join(machines),
        markdown(head, body),
        LEGEND,
        "\n".join(notes),
    ]
    return "\n\n".join(filter(None, parts))
