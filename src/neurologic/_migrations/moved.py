"""Where the names in stored pickles now live, within the package.

A key is a module that no longer exists, or "module:name" for a name in it that went elsewhere or
was renamed. A package that is gone maps to None.
"""

MOVED: dict[str, str | None] = {
    "feature_functions._network": "feature_functions.cnn.network",
    "feature_functions._optimizer": "feature_functions.cnn.optimizer",
    "feature_functions.builtin": "feature_functions.text_functions",
    "feature_functions.builtin:_AfterContrast": "_migrations.text_functions:AfterContrastByPattern",
    "feature_functions.builtin:_DropAsRulesRead": "feature_functions.text_functions:DropWords",
    "feature_functions.builtin:_DropWords": "_migrations.text_functions:DropWordsByPattern",
    "grounding.pictures": None,
    "grounding.pictures.colours": "grounding.regions.colours",
    "grounding.pictures.evidence": "grounding.regions.evidence",
    "grounding.pictures.gallery": "grounding.regions.gallery",
    "grounding.pictures.heat": "grounding.regions.saliency",
    "grounding.synthesis": "grounding.tabular.synthesis",
    "grounding.table": "grounding.tabular.grounder",
    "grounding.tree": "grounding.tabular.tree",
    "grounding.words.protection": "grounding.tokens.protection",
    "logic.digests": "data.digests",
    "logic.inputs": "data.inputs",
    "logic.templates": "text.templates",
    "logic.words": "text.words",
    "networks": None,
    "networks.datasets": "models.adapters.datasets",
    "networks.huggingface": "models.adapters.huggingface",
    "networks.layers": "models.layers",
    "networks.layouts": "models.layouts",
    "networks.loading": "models.adapters.loading",
    "networks.network": "models.network",
    "networks.outputs": "models.outputs",
    "networks.pictures": "models.adapters.images",
    "networks.released": "_migrations.layers",
    "networks.sentences": "models.adapters.sentences",
    "predicates.answers": "predicates.decoders",
    "predicates.probe": "predicates.predicate_set",
    "predicates.reader": "predicates.predictor",
    "predicates.table": "predicates.truth_table",
    "predicates.training": "predicates.fit_summary",
}
