from .plots.audits import (
    plot_column_effects as plot_column_effects,
    plot_fidelity as plot_fidelity,
    plot_neuron_effects as plot_neuron_effects,
    plot_stability as plot_stability,
    plot_word_effects as plot_word_effects,
)
from .plots.estimators import (
    plot_coverage as plot_coverage,
    plot_gain as plot_gain,
    plot_layers as plot_layers,
    plot_neuron as plot_neuron,
    plot_positions as plot_positions,
    plot_regions as plot_regions,
    plot_scorecard as plot_scorecard,
    plot_size_curve as plot_size_curve,
    plot_top_k as plot_top_k,
    plot_top_words as plot_top_words,
)
