"""Logic rules that tell what a trained neural network has learned."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from neurologic.feature_functions.builtin import a_but_b, after_contrast, drop_words
    from neurologic.feature_functions.cnn import SentenceCNN
    from neurologic.feature_functions.gain import feature_function_gain
    from neurologic.feature_functions.transformer import FeatureFunctionTransformer
    from neurologic.grounding.synthesis import SynthesisGrounder
    from neurologic.grounding.table import TableGrounder
    from neurologic.grounding.tokens import CausalTokenGrounder
    from neurologic.grounding.tree import DecisionTreeGrounder
    from neurologic.logic import RuleSet
    from neurologic.networks.loading import list_layers
    from neurologic.predicates.extractor import PredicateExtractor
    from neurologic.predicates.purity import purity_search
    from neurologic.report.page import write_report
    from neurologic.rules.learner import DNFRuleLearner
    from neurologic.rules.scoring import balanced_fidelity, fidelity, majority_baseline
    from neurologic.rules.sweep import sweep_layers

__version__ = "0.1.0"

__all__ = [
    "CausalTokenGrounder",
    "DNFRuleLearner",
    "DecisionTreeGrounder",
    "FeatureFunctionTransformer",
    "PredicateExtractor",
    "RuleSet",
    "SentenceCNN",
    "SynthesisGrounder",
    "TableGrounder",
    "a_but_b",
    "after_contrast",
    "balanced_fidelity",
    "drop_words",
    "feature_function_gain",
    "fidelity",
    "list_layers",
    "majority_baseline",
    "purity_search",
    "sweep_layers",
    "write_report",
]

# Names load on first use, so that importing the package, or running saved rules, needs no torch.
_MODULES = {
    "feature_functions.builtin": ("a_but_b", "after_contrast", "drop_words"),
    "feature_functions.cnn": ("SentenceCNN",),
    "feature_functions.gain": ("feature_function_gain",),
    "feature_functions.transformer": ("FeatureFunctionTransformer",),
    "grounding.synthesis": ("SynthesisGrounder",),
    "grounding.table": ("TableGrounder",),
    "grounding.tokens": ("CausalTokenGrounder",),
    "grounding.tree": ("DecisionTreeGrounder",),
    "logic": ("RuleSet",),
    "networks.loading": ("list_layers",),
    "predicates.extractor": ("PredicateExtractor",),
    "predicates.purity": ("purity_search",),
    "report.page": ("write_report",),
    "rules.learner": ("DNFRuleLearner",),
    "rules.scoring": ("balanced_fidelity", "fidelity", "majority_baseline"),
    "rules.sweep": ("sweep_layers",),
}


def __getattr__(name: str) -> Any:
    if name in ("logic", "report"):
        return import_module(f"{__name__}.{name}")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
