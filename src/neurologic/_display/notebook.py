"""Base classes that give results and estimators an HTML view in a notebook."""

import pandas as pd
from markupsafe import Markup

from neurologic._display.rendering import render


class View(pd.DataFrame):
    """A DataFrame with a custom notebook view. A frame derived from it is a plain DataFrame."""

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return pd.DataFrame

    def _html(self, shown: pd.DataFrame) -> Markup:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        shown = self.head(pd.get_option("display.max_rows") or len(self))
        note = f"{len(shown)} of {len(self)} rows." if len(shown) < len(self) else ""
        return str(render("notebook", self._html(shown) + render("notes", [note])))


class NotebookDisplay:
    """Gives an estimator a notebook view. Inside a Pipeline, scikit-learn draws it instead."""

    def _fitted_html(self) -> str:
        """Render what the estimator learned."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        is_fitted = any(name.endswith("_") for name in vars(self))
        body = Markup(self._fitted_html()) if is_fitted else render("notes", ["Not fitted yet."])
        return str(render("notebook", body, type(self).__name__))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}
