"""The benchmark's results as text and as a chart."""

import collections
import statistics

from tests.benchmarks.measuring import OURS


def describe(row):
    def figures(found):
        loss = f", loss {found['loss']:.5g}" if "loss" in found else ""
        size = f", pickle {found['bytes'] / 1e6:.3g} MB" if "bytes" in found else ""
        return f"{found['seconds']:.3g} s{loss}, {found['megabytes']:.0f} MB{size}"

    ratio = f"{row['ratio']:6.2f}x" if "ratio" in row else " " * 7
    warning = "" if row.get("as_accurate", True) else " [LESS ACCURATE]"
    contestants = "; ".join(f"{name} {figures(found)}" for name, found in row["contestants"].items())
    return f"{ratio} {row['group']}: {row['name']}{warning} | {contestants}"


def by_group(rows):
    groups = collections.defaultdict(list)
    for row in rows:
        if "ratio" in row:
            groups[row["group"]].append(row)
    return groups


def print_report(rows):
    print("\nThe fastest peer's time over ours, furthest from its target first:\n")
    for row in sorted(rows, key=lambda row: row.get("ratio", 1e9) / (row["target"] or 1)):
        print(describe(row))
    print("\n| Work | Workloads | Target | Geometric mean | Worst | Less accurate on | Peak memory |")
    print("|---|---|---|---|---|---|---|")
    for group, found in by_group(rows).items():
        worst = min(found, key=lambda row: row["ratio"])
        inaccurate = ", ".join(row["name"] for row in found if not row["as_accurate"]) or "none"
        mean = statistics.geometric_mean(row["ratio"] for row in found)
        print(
            f"| {group} | {len(found)} | {found[0]['target']}x | {mean:.1f}x | {worst['ratio']:.1f}x "
            f"({worst['name']}) | {inaccurate} | {_memory(found)} |"
        )
    sizes = [row["contestants"] for row in rows if "bytes" in row["contestants"][OURS]]
    if sizes:
        shares = [size[OURS]["bytes"] / size["sklearn"]["bytes"] for size in sizes]
        print(f"\nForest size, to scikit-learn's: {statistics.median(shares):.2f}, at most {max(shares):.2f}")


def _memory(rows):
    """The median and the worst, where someone needs 20 MB: below that, the figures are mostly noise."""
    pairs = [
        (
            row["contestants"][OURS]["megabytes"],
            min(f["megabytes"] for n, f in row["contestants"].items() if n != OURS),
        )
        for row in rows
    ]
    shares = [ours / max(theirs, 1) for ours, theirs in pairs if max(ours, theirs) > 20]
    return f"{statistics.median(shares):.1f}, at most {max(shares):.1f}" if shares else "-"


def draw_chart(rows, path):
    from matplotlib.figure import Figure

    groups = by_group(rows)
    figure = Figure(figsize=(8, 0.9 + 0.3 * len(groups)), layout="constrained")
    ax = figure.subplots()
    for line, found in enumerate(groups.values()):
        ax.plot(
            [row["ratio"] for row in found], [line] * len(found), "o", color="C0", alpha=0.5, markersize=5
        )
        ax.plot(found[0]["target"], line, "|", color="C3", markersize=14, markeredgewidth=2)
    ax.axvline(1, color="gray", linewidth=1)
    ax.set_xscale("log")
    ticks = [0.5, 1, 2, 3, 5, 10, 30, 100]
    ax.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    ax.set_yticks(range(len(groups)), list(groups))
    ax.set_xlabel("Speed over the fastest peer: a dot for each workload, a red mark for the target")
    ax.invert_yaxis()
    ax.grid(axis="x", alpha=0.3)
    figure.savefig(path, dpi=110)
