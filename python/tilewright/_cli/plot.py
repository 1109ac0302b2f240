"""Draws speed-up against M."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .report import Report, by_shape

_OURS, _PEER = "#1f6feb", "#d9730d"


def draw(reports: Sequence[Report], kind: str) -> bytes:
    """A panel for each report, as "png", "svg" or "pdf"."""
    # The same figures then make the same SVG, in which names stay text.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tw", "text.parse_math": False}):
        figure = Figure(figsize=(2 + 4.5 * len(reports), 4), layout="constrained")
        panels = figure.subplots(1, len(reports), sharey=True, squeeze=False)[0]
        for axes, report in zip(panels, reports, strict=True):
            _panel(axes, report)
        panels[0].set(ylabel=f"speed-up over {reports[0]['baseline']}", ylim=(0, None))
        figure.suptitle(reports[0]["device"], fontsize="medium")
        picture = io.BytesIO()
        undated = {"Date": None} if kind == "svg" else None
        figure.savefig(picture, format=kind, dpi=150, metadata=undated)
    return picture.getvalue()


def _panel(axes: Axes, report: Report) -> None:
    def line(means: Mapping[Any, float], **style: Any) -> None:
        if means:
            axes.plot(*zip(*sorted((int(m), y) for m, y in means.items()), strict=True), **style)

    line(report["speed_up"], color=_OURS, marker="o", linewidth=2.5, zorder=3, label="tilewright")
    shapes = by_shape(report["points"])
    for index, row in enumerate(shapes.values() if len(shapes) > 1 else []):
        label = None if index else f"each of its {len(shapes)} shapes"
        line({p["m"]: p["speed_up"] for p in row}, color=_OURS, alpha=0.2, lw=0.8, label=label)
    line(report["tuned"], color=_OURS, linestyle="-.", label="tuned")
    for name, means in report["peers"].items():
        line(means, color=_PEER, marker="s", markersize=4, label=name)
    line(report["limit"], color="0.3", linestyle="--", label="limit of memory and tensor cores")
    axes.axhline(1, color="0.6", linestyle=":")

    title = f"{report['format']} weights, {report['activations']} activations"
    axes.set(xscale="log", xlabel="tokens (M)", title=title)
    tokens = sorted(map(int, report["speed_up"]))
    axes.set_xticks(tokens, map(str, tokens), fontsize="small")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(fontsize="x-small", frameon=False, loc="lower left", labelspacing=0.2)
