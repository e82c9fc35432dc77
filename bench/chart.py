"""Draws the results of race.py: for each model, how many times as fast as the fastest peer tensorkiln is.

.venv/bin/python bench/chart.py results.json docs/reference/performance.svg
"""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="what race.py --json wrote")
    parser.add_argument("picture", type=Path, help="a .svg or .png file")
    args = parser.parse_args()

    report = json.loads(args.results.read_text())
    models = list(dict.fromkeys(result["model"] for result in report["results"]))
    thread_counts = sorted({result["threads"] for result in report["results"]})

    figure = Figure(figsize=(8, 1.3 + 0.2 * len(report["results"])), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(thread_counts)
    for index, threads in enumerate(thread_counts):
        results = [result for result in report["results"] if result["threads"] == threads]
        rows = [models.index(result["model"]) - 0.4 + (index + 0.5) * height for result in results]
        label = f"{threads} thread{'s' if threads > 1 else ''}"
        bars = axes.barh(rows, [result["lead"] for result in results], height, label=label)
        axes.bar_label(bars, fmt="%.2f×", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(models)), models)
    axes.set_ylim(len(models) - 0.5, -0.5)
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    peers = ", ".join(f"{name} {version}" for name, version in report["peers"].items())
    axes.set_xlabel(f"Speed over the fastest peer\n({peers})")
    axes.set_title(f"float32 on {report['cpu']}, target {report['target']}", loc="left")
    figure.legend(loc="outside upper right", ncols=len(thread_counts), frameon=False)

    # The same results then give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "tensorkiln", "svg.fonttype": "none"}):
        figure.savefig(args.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
