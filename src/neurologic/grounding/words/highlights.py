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
        marked = map(highlighted, shown["text"], shown["spans"])
        columns = (shown[name] for name in ("hidden_prediction", "prediction", "rule"))
        header = ["", "text and its causal words", "hidden rules", "word rules", "word rule"]
        body: str = table_html(header, zip(shown.index, marked, *columns, strict=True))
        if len(shown) < len(self):
            body += f'<p class="quiet">{len(shown)} of {len(self)} texts.</p>'
        return styled(body)
