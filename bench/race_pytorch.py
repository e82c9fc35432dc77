"""Checks models from torch.export against eager PyTorch, and times them beside their ONNX exports and torch.compile.

    bench/race_pytorch.py resnet18 bert --threads 1 2 --keep /tmp/pytorch --json results.json

With no names, all of bench/pytorch_models.py run. The engines take turns on the same CPUs, as in bench/race.py.
"onnx" is tensorkiln again, on what torch.onnx.export makes of the same program, and "inductor" is torch.compile's
default backend. Inductor compiles for the shapes that are timed, while our libraries leave a text's length open.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import tensorkiln
from entrants import OURS, Entry, Runner, describe_setting, open_tensorkiln
from race import Racer, add_race_arguments, agree

ONNX, INDUCTOR = "onnx", "inductor"


@dataclass(frozen=True)
class TorchEntry(Entry):
    """`model` is the folder of what has been made for it, which has its name."""

    def open(self, engine: str, threads: int) -> Runner:
        if engine != INDUCTOR:
            return open_tensorkiln(self.model / f"{engine}.so", threads)
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(self.model.parent / INDUCTOR)
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Workers would outlive the racer.
        import torch

        from pytorch_models import build

        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        compiled = torch.compile(build(self.model.name).module)
        return lambda feeds: [compiled(*map(torch.from_numpy, feeds.values())).numpy()]


def prepare(folder: Path, args: argparse.Namespace) -> tuple[TorchEntry, np.ndarray, bool]:
    """Makes what the folder lacks. Also gives eager PyTorch's result, and whether ours match it at every shape."""
    import torch

    from pytorch_models import build

    subject = build(folder.name)
    folder.mkdir(parents=True, exist_ok=True)
    library, exported = folder / f"{OURS}.so", folder / "model.onnx"
    compiles, exports = args.recompile or not library.exists(), ONNX in args.peers and not exported.exists()
    with torch.no_grad():
        expected = [subject.module(*inputs).numpy() for inputs in subject.inputs]
        if compiles or exports:
            program = torch.export.export(subject.module, subject.inputs[0], dynamic_shapes=subject.dynamic_shapes)
    if compiles:
        tensorkiln.compile(program, library)
    if exports:
        torch.onnx.export(program, (), exported, verbose=False)
    if ONNX in args.peers and (args.recompile or not (folder / f"{ONNX}.so").exists()):
        tensorkiln.compile(exported, folder / f"{ONNX}.so")

    model = tensorkiln.load(library)
    feeds = [{port.name: x.numpy() for port, x in zip(model.inputs, inputs, strict=True)} for inputs in subject.inputs]
    matches = all(agree(model.run(given)["output"], want) for given, want in zip(feeds, expected, strict=True))
    return TorchEntry(folder, library, feeds[0], {}), expected[0], matches


def race(entry: TorchEntry, expected: np.ndarray, threads: int, args: argparse.Namespace) -> dict[str, Any]:
    """A lead is the median, over the rounds, of a peer's time divided by ours."""
    with ExitStack() as cleanup:
        racers = {engine: Racer(engine, entry, threads, cleanup) for engine in [OURS, *args.peers]}
        turns = [{engine: racer.time_round() for engine, racer in racers.items()} for _ in range(args.rounds)]
    return {
        "model": entry.model.name,
        "threads": threads,
        "ms": {engine: 1e3 * statistics.median(turn[engine] for turn in turns) for engine in racers},
        "leads": {peer: statistics.median(turn[peer] / turn[OURS] for turn in turns) for peer in args.peers},
        "wrong": [engine for engine, racer in racers.items() if not agree(racer.outputs[0], expected)],
    }


def show(result: dict[str, Any]) -> None:
    columns = [f"{engine} {ms:8.2f} ms" for engine, ms in result["ms"].items()]
    columns += [f"over {peer} {lead:.2f}x" for peer, lead in result["leads"].items()]
    columns += [f"{engine} DIFFERS FROM EAGER" for engine in result["wrong"]]
    print(f"{result['model']:13} {result['threads']} thread(s)  {'  '.join(columns)}", flush=True)


def main() -> int:
    from pytorch_models import MODELS

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--peers", nargs="*", choices=[ONNX, INDUCTOR], default=[ONNX, INDUCTOR])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep exports and libraries here, and reuse them")
    parser.add_argument("--recompile", action="store_true", help="make the kept libraries again")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    add_race_arguments(parser)
    args = parser.parse_args()
    if unknown := set(args.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)}: choose from {', '.join(MODELS)}")

    results = []
    for name in args.models or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            entry, expected, matches = prepare((args.keep or Path(scratch)).resolve() / name, args)
            for threads in args.threads:
                results.append(race(entry, expected, threads, args))
                if not matches and OURS not in results[-1]["wrong"]:
                    results[-1]["wrong"].append(OURS)
                show(results[-1])
    for threads in args.threads:
        for peer in args.peers:
            leads = [result["leads"][peer] for result in results if result["threads"] == threads]
            mean = statistics.geometric_mean(leads)
            print(f"{threads} thread(s), over {peer}: geometric mean {mean:.2f}x, lowest {min(leads):.2f}x")
    if args.json:
        args.json.write_text(json.dumps(describe_setting("native", ["torch"]) | {"results": results}, indent=1) + "\n")
    return int(any(OURS in result["wrong"] for result in results))


if __name__ == "__main__":
    sys.exit(main())
