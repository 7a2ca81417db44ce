"""What ``explain`` returns."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from neurologic._display.rendering import render
from neurologic._utils.checks import check_option
from neurologic._utils.files import replacing
from neurologic.explanation.summary import summary
from neurologic.logic import RuleSet
from neurologic.report.page import QUOTED_ROWS, Origin, render_report
from neurologic.report.results import AuditResults


class Explanation:
    """The result of ``explain``. It shows as a report in a notebook, and prints as short text.

    The text and the report are made once, so later changes to the pipeline do not reach them. A
    pickle holds only the report that quotes no row.

    Attributes
    ----------
    pipeline : Pipeline
        Fitted. Pass it to any audit, such as ``evaluate`` or ``write_report``.
    rules : RuleSet
        Those of the pipeline's last step.
    fidelity : float
        The fraction of the held-out rows on which the rules agree with the network.
    code : str
        Python that builds the pipeline. Fit that on the training rows to get the same rules.
    train_rows, test_rows : ndarray
        The positions in ``X`` of the rows that were fitted on, and of those that were held out.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        results: AuditResults,
        origin: Origin,
        train_rows: np.ndarray,
        test_rows: np.ndarray,
    ) -> None:
        self.pipeline = pipeline
        self.fidelity = float(results.agrees.mean())
        self.code = origin.code
        self.train_rows = train_rows
        self.test_rows = test_rows
        self._page, findings = render_report(results, QUOTED_ROWS, origin=origin)
        self._page_without_rows, _ = render_report(results, 0, origin=origin)
        self._text = summary(results, findings, origin)

    @property
    def rules(self) -> RuleSet:
        return self.pipeline[-1].rules_

    def save(self, path: str | os.PathLike[str], *, quote_rows: bool = True) -> Path:
        """Write the report as one HTML file, as ``write_report`` does.

        With ``quote_rows=False`` it shows no row, text or image of ``X``.
        """
        check_option("quote_rows", quote_rows, (True, False))
        if Path(path).suffix.lower() not in ("", ".html", ".htm"):
            raise ValueError(
                f"save writes an HTML report, so end {os.fspath(path)!r} in .html. For the rules, "
                "use result.rules.save. For the pipeline, use pickle."
            )
        with replacing(path) as file:
            file.write(self._page if quote_rows else self._page_without_rows)
        return Path(path)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return str(render("framed", self._page.decode()))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_page": self._page_without_rows}
