"""Results about fitting a model to a device, on the terminal."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from fieldsight.cli.views.judging import show_evaluation
from fieldsight.cli.views.view import View
from fieldsight.findings import counted

if TYPE_CHECKING:
    from fieldsight.workflows.export import ExportResult
    from fieldsight.workflows.profile import Profile
    from fieldsight.workflows.search import SearchResult

COSTLIEST, CANDIDATES = 5, 24


def show_profile(result: Profile, view: View) -> None:
    view.say(
        f"{result.name} on {'x'.join(map(str, result.input))}: {result.macs / 1e9:.3g} GMACs, "
        f"{result.parameters / 1e6:.3g} million parameters, {result.megabytes:.1f} MB.",
        "bold",
    )
    if result.estimated_ms is not None:
        view.say(
            f"Estimate at {view.parameters['device_gmacs']:g} GMAC/s: {result.estimated_ms:.1f} ms.", "bold"
        )
    if attention := sum(layer.macs for layer in result.layers if layer.kind == "attention"):
        view.say(f"Attention's own products take {attention / result.macs:.1%} of the MACs.")
    if separable := sum(layer.separable_macs or 0 for layer in result.layers):
        standard = sum(layer.standard_macs or 0 for layer in result.layers)
        view.say(
            f"Separable layers take {separable / 1e6:,.1f} million MACs where standard ones would take "
            f"{standard / 1e6:,.1f}: {standard / separable:.1f} times fewer."
        )
    costliest = sorted(result.layers, key=lambda layer: -layer.macs)[:COSTLIEST]
    layers = [
        (
            layer.name,
            layer.kind,
            "x".join(map(str, layer.output)),
            f"{layer.parameters:,}",
            f"{layer.macs / 1e6:,.1f}",
            f"{layer.standard_macs / layer.separable_macs:.1f} times"
            if layer.standard_macs and layer.separable_macs
            else "",
        )
        for layer in (result.layers if view.parameters["layers"] else costliest)
    ]
    view.table(("layer", "kind", "output", "parameters", "million MACs", "saves"), layers, len(layers))
    times = [
        (t.runtime, t.precision, t.threads, f"{t.median_ms:.2f}", f"{t.p99_ms:.2f}", t.runs)
        for t in result.measured
    ]
    view.table(("runtime", "precision", "threads", "median ms", "99th percentile", "runs"), times, len(times))
    if result.image:
        view.say()
        view.say(
            f"Before the network, on {result.image}: decoding {result.decode_ms:.2f} ms, preprocessing "
            f"{result.preprocess_ms:.2f} ms."
        )
    view.findings(result.findings)
    view.end("search --latency MS")


def show_search(result: SearchResult, view: View) -> None:
    chosen = next(candidate for candidate in result.candidates if candidate.chosen)
    view.say(
        f"Model {result.model}: {chosen.name}. {result.latency_ms:.2f} ms an image, for a budget of "
        f"{result.budget_ms:g}.",
        "bold",
    )
    rows = [
        (
            c.name,
            f"{c.latency_ms:.2f}",
            f"{c.score:.3f}",
            f"{c.images:,}",
            "chosen" if c.chosen else c.ruled_out or "",
        )
        for c in result.candidates
        if c.pareto or c.chosen
    ]
    view.say(f"The Pareto front of {counted(len(result.candidates), 'candidate')}, in folds of train:")
    view.table(("candidate", "ms", "macro recall", "images", ""), rows, CANDIDATES)
    view.say()
    view.say("On validation:")
    show_evaluation(result.validation, view, brief=True)
    view.findings(result.findings)
    view.end("test", result.report)


def show_export(result: ExportResult, view: View) -> None:
    view.say(
        f"Model {result.model}, in {result.precision} for {result.target}, is in {result.folder}.", "bold"
    )
    if result.agreement is not None:
        view.say(
            f"On {counted(result.images, 'image')}, its script gave {result.agreement:.1%} of our decisions. "
            f"The largest difference in a score was {result.largest_difference:.2g}."
        )
    view.findings(result.findings)
    view.end(None)
    steps = [
        f"pip install -r {_inside(result, 'requirements.txt')}",
        f"python {_inside(result, 'run.py')} IMAGE",
    ]
    if result.target == "tensorrt":
        steps.insert(1, f"python {_inside(result, 'build_engine.py')}")
    view.say(f"Next, on the device: {' && '.join(steps)}", "bold")


def _inside(result: ExportResult, name: str) -> str:
    return shlex.quote(str(Path(result.folder, name)))
