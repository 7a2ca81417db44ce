from . import logic as logic, report as report, targets as targets
from .audit.certification import certify as certify
from .audit.columns import column_effects as column_effects
from .audit.counterfactuals.finder import counterfactuals as counterfactuals
from .audit.evaluation import evaluate as evaluate
from .audit.examples import top_examples as top_examples
from .audit.groups import group_outcomes as group_outcomes
from .audit.neurons import neuron_effects as neuron_effects
from .audit.predicates import predicate_effects as predicate_effects
from .audit.slices import error_slices as error_slices
from .audit.stability import stability as stability
from .audit.words import word_effects as word_effects
from .explanation.explaining import explain as explain
from .explanation.result import Explanation as Explanation
from .feature_functions.cnn.estimator import SentenceCNN as SentenceCNN
from .feature_functions.gain import feature_function_gain as feature_function_gain
from .feature_functions.text_functions import (
    a_but_b as a_but_b,
    after_contrast as after_contrast,
    drop_words as drop_words,
)
from .feature_functions.transformer import FeatureFunctionTransformer as FeatureFunctionTransformer
from .grounding.lexicon.grounder import LexiconGrounder as LexiconGrounder
from .grounding.regions.grounder import CausalRegionGrounder as CausalRegionGrounder
from .grounding.tabular.grounder import TableGrounder as TableGrounder
from .grounding.tabular.scorecard.grounder import ScorecardGrounder as ScorecardGrounder
from .grounding.tabular.synthesis import SynthesisGrounder as SynthesisGrounder
from .grounding.tabular.tree import DecisionTreeGrounder as DecisionTreeGrounder
from .grounding.tokens.grounder import CausalTokenGrounder as CausalTokenGrounder
from .logic.ruleset import RuleSet as RuleSet
from .models.adapters.loading import list_layers as list_layers
from .predicates.extractor import PredicateExtractor as PredicateExtractor
from .predicates.purity.search import purity_search as purity_search
from .repair.erasing import erase as erase
from .repair.evaluation import evaluate_repair as evaluate_repair
from .report.page import write_report as write_report
from .rules.learner import DNFRuleLearner as DNFRuleLearner
from .rules.renaming import name_concepts as name_concepts
from .rules.scoring import (
    balanced_fidelity as balanced_fidelity,
    fidelity as fidelity,
    majority_baseline as majority_baseline,
)
from .rules.sweep import sweep_layers as sweep_layers

__version__: str
