"""Where the names in stored pickles now live, within the package.

A key is a module that no longer exists, or "module:name" for a name in it that went elsewhere or
was renamed. A package that is gone maps to None.
"""

MOVED: dict[str, str | None] = {
    "feature_functions.builtin": "feature_functions.text_functions",
    "feature_functions.builtin:_AfterContrast": "_migrations.text_functions:AfterContrastByPattern",
    "feature_functions.builtin:_DropAsRulesRead": "feature_functions.text_functions:DropWords",
    "feature_functions.builtin:_DropWords": "_migrations.text_functions:DropWordsByPattern",
    "networks.released": "_migrations.layers",
}
