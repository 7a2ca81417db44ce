"""Pictures and the HTML report. Each plot takes an optional ``ax``, and returns the axes."""

from neurologic.report.plots import (
    plot_gain,
    plot_layers,
    plot_neuron,
    plot_positions,
    plot_size_curve,
    plot_top_k,
    plot_top_words,
)

__all__ = [
    "plot_gain",
    "plot_layers",
    "plot_neuron",
    "plot_positions",
    "plot_size_curve",
    "plot_top_k",
    "plot_top_words",
]
