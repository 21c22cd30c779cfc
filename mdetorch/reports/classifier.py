"""The report of `train` and `evaluate` for a classifier: metrics.json and report.html."""

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes

from mdetorch.hmm import KINDS, Topology
from mdetorch.io.text import format_count, format_list
from mdetorch.reports import page
from mdetorch.reports.media import MAX_CLIP_SECONDS, render_clip
from mdetorch.reports.sections import render_training_section
from mdetorch.reports.style import BLACK, CLASS_COLORS, Chart, escape_label, set_title
from mdetorch.reports.text import format_gate_error

type Metrics = Mapping[str, Any]

MAX_SEARCH_PANELS = 12
SEARCH_PANELS_PER_ROW = 4


def write_classifier_report(
    metrics: Metrics, output_directory: Path, sample_rate: int, channel: int | None, run_directory: Path | None = None
) -> None:
    """Write metrics.json and report.html to `output_directory`.

    Misclassified clips are read at `sample_rate` for their players. `run_directory` adds that run's training curves.
    """
    page.write_json(output_directory / "metrics.json", metrics)
    subtitle = format_count(metrics["clips"], "clip")
    if measured_on := metrics.get("measured_on"):
        subtitle += f": {measured_on}"
    page.write_page(
        output_directory / "report.html",
        title="Classifier report",
        subtitle=subtitle,
        sections=[
            _render_accuracy_section(metrics),
            _render_systems_section(metrics),
            _render_folds_section(metrics),
            _render_gate_section(metrics),
            _render_confusion_section(metrics),
            _render_errors_section(metrics, sample_rate, channel),
            _render_search_section(metrics.get("search", {})),
            render_training_section(run_directory),
        ],
    )


def _render_accuracy_section(metrics: Metrics) -> Markup:
    selected_system = metrics["picked_system"]
    best_system = metrics["best_system"]
    cards = [
        page.Card(metrics["accuracy"], "Accuracy, %", "of the mixture"),
        page.Card(metrics["mean_recall"], "Mean recall, %", "with equal weight for each class"),
        page.Card(selected_system["accuracy"], "Selected by validation, %", selected_system["name"]),
        page.Card(best_system["accuracy"], "Best single system, %", best_system["name"]),
    ]
    return page.render_section("Accuracy", page.render_cards(cards), *map(page.render_note, metrics["notes"]))


def _render_systems_section(metrics: Metrics) -> Markup:
    labels = list(metrics["recall"])
    rows = [
        [name, system["accuracy"], system["mean_recall"], *(system["recall"][label] for label in labels)]
        for name, system in {"mixture": metrics, **metrics["systems"]}.items()
    ]
    return page.render_section(
        "Mixture and single systems",
        page.render_paragraph(
            "Accuracy, and the recall of each class, in percent. HMM C5x8 is type C with 5 states of 8 Gaussians."
        ),
        page.render_table(["System", "Accuracy", "Mean recall", *labels], rows),
    )


def _render_folds_section(metrics: Metrics) -> Markup:
    if not metrics.get("folds"):
        return Markup()
    header = ["Fold", "Clips", "Mixture", "Selected by validation", "Its accuracy", "Best on the fold", "Its accuracy"]
    rows = []
    for fold in metrics["folds"]:
        row = [fold["fold"], fold["clips"], fold["accuracy"]]
        for system in (fold["picked_system"], fold["best_system"]):
            row += [system["name"], system["accuracy"]]
        rows.append(row)
    return page.render_section("Folds", page.render_table(header, rows))


def _render_gate_section(metrics: Metrics) -> Markup:
    if metrics.get("gate_error") is None:
        return Markup()
    rows = [
        [format_list(group["labels"], 50), group["accuracy"], fold["gate_error"], fold.get("fold")]
        for fold in metrics.get("folds", [metrics])
        for group in fold["groups"]
    ]
    return page.render_section(
        "Gate and groups",
        page.render_paragraph(format_gate_error(metrics["gate_error"])),
        page.render_table(["Group", "Within-group accuracy", "Gate error", "Fold"], rows),
    )


def _render_confusion_section(metrics: Metrics) -> Markup:
    if not metrics["clips"]:
        return Markup()
    system_matrices = [
        page.render_details(name, _render_confusions(system["confusions"]))
        for name, system in metrics["systems"].items()
    ]
    return page.render_section(
        "Confusion matrix",
        page.render_paragraph("In percent of each true class's clips: for the mixture, and then for each system."),
        _render_confusions(metrics["confusions"]),
        *system_matrices,
    )


def _render_confusions(confusions: Mapping[str, Mapping[str, int]]) -> Markup:
    labels = sorted({*confusions, *(label for row in confusions.values() for label in row)})
    counts = [[confusions.get(true_label, {}).get(label, 0) for label in labels] for true_label in labels]
    return page.render_confusion_matrix(labels, counts)


def _render_errors_section(metrics: Metrics, sample_rate: int, channel: int | None) -> Markup:
    if not metrics["mistakes"]:
        return Markup()
    rows = []
    for error in metrics["mistakes"]:
        path = Path(error["path"])
        clip = render_clip(path, 0, MAX_CLIP_SECONDS, sample_rate, channel)
        rows.append([clip, path.name, error["label"], error["found"], error["score"]])
    header = ["Audio", "File", "Label", "Predicted", "Score"]
    return page.render_section("Most confident errors", page.render_table(header, rows))


def _render_search_section(searches: Mapping[str, Metrics]) -> Markup:
    """`searches` has the result of each class's search for an HMM topology."""
    if not searches:
        return Markup()
    rows = []
    for label, search in searches.items():
        reason_counts = Counter(search["rejected"].values())
        rejections = "; ".join(f"{count} as {reason}" for reason, count in reason_counts.items()) or "none"
        lengths = search["description_lengths"]
        rows.append([label, search["nominee"], lengths.get(search["nominee"]), len(lengths), rejections])
    blocks = [page.render_table(["Class", "Selected", "Description length, nats", "Fitted", "Rejected"], rows)]
    fitted_labels = [label for label, search in searches.items() if search["description_lengths"]]
    if fitted_labels:
        chart = _plot_searches({label: searches[label] for label in fitted_labels[:MAX_SEARCH_PANELS]})
        caption = "Each candidate's description length, in thousands of nats. The ring marks the minimum."
        blocks.append(page.render_figure(chart, caption))
    return page.render_section("Topology search", *blocks)


def _plot_searches(searches: Mapping[str, Metrics]) -> Chart:
    row_count = math.ceil(len(searches) / SEARCH_PANELS_PER_ROW)
    chart = Chart(figsize=(11, 2.2 * row_count + 0.1))
    for index, (label, search) in enumerate(searches.items()):
        row_index, column_index = divmod(index, SEARCH_PANELS_PER_ROW)
        axes = chart.add_panel(0.6 + 2.7 * column_index, 0.5 + 2.2 * (row_count - 1 - row_index), 2.1, 1.45)
        _draw_search(axes, label, search)
        if index == 0:
            axes.legend(frameon=False, fontsize=8, ncols=2, columnspacing=0, handletextpad=0, markerscale=2)
    return chart


def _draw_search(axes: Axes, label: str, search: Metrics) -> None:
    kilonats = {Topology.named(name): length / 1000 for name, length in search["description_lengths"].items()}
    for kind, color in zip(KINDS, CLASS_COLORS, strict=False):
        topologies = [topology for topology in kilonats if topology.kind == kind]
        gaussian_counts = [topology.states * topology.mixtures for topology in topologies]
        lengths = [kilonats[topology] for topology in topologies]
        axes.plot(gaussian_counts, lengths, ".", markersize=3.5, color=color, label=f"type {kind}")
    selected = Topology.named(search["nominee"])
    axes.plot(selected.states * selected.mixtures, kilonats[selected], "o", fillstyle="none", color=BLACK)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="Gaussians")
    set_title(axes, f"{escape_label(label, 16)}: {selected}")
