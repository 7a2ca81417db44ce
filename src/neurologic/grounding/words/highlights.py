"""Explanations of texts, which a notebook shows with the causal words highlighted."""

import pandas as pd

from neurologic.logic.display import highlighted, styled, table_html


class TextExplanation(pd.DataFrame):
    """A DataFrame with its own view. Anything derived from it is a plain one."""

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return pd.DataFrame

    def _repr_html_(self) -> str:
        shown = self.head(pd.get_option("display.max_rows") or len(self))
        rows = (
            [
                row.Index,
                highlighted(row.text, row.spans),
                row.hidden_prediction,
                row.prediction,
                row.rule,
            ]
            for row in shown.itertuples()
        )
        header = ["", "text and its causal words", "hidden rules", "word rules", "word rule"]
        more = f'<p class="quiet">{len(shown)} of {len(self)} texts.</p>' * (len(shown) < len(self))
        return styled(table_html(header, rows) + more)
