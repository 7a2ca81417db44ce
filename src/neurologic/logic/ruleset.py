"""The decision list that every estimator produces, over neurons, columns or words."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neurologic._display.rendering import render
from neurologic._utils.weights import check_weights
from neurologic.data.inputs import as_passages
from neurologic.logic.abstention import Certificate, agreement
from neurologic.logic.bands import shown_labels
from neurologic.logic.clause import Clause, conditions_in, labels_of, points_in
from neurologic.logic.display import PrintedClause, printed_rules, rules_text
from neurologic.logic.io import rule_files
from neurologic.logic.io.python import Python
from neurologic.logic.io.rule_files import Functions
from neurologic.logic.io.sql import Sql
from neurologic.logic.io.sql_syntax import check_names
from neurologic.logic.legend import Note
from neurologic.logic.lexicons import MostPoints, Points
from neurologic.logic.naming import with_names
from neurologic.logic.rows import Data, Rows, Scalar, comparable, require_columns, scalar
from neurologic.logic.scorecard import PrintedCard
from neurologic.logic.window import Window, WindowedRows
from neurologic.text.templates import Nlp


@dataclass(frozen=True, repr=False)
class RuleSet:
    """A decision list: rules read from top to bottom, where the first clause that holds decides.

    Estimators give one as ``rules_``. It runs without the network.

    Parameters
    ----------
    clauses : sequence of Clause
        The last, and only the last, has no conditions: it gives the default class.
    columns : sequence of str, optional
        The columns of the table it was fitted on, by which an array is read.
    class_names : mapping, optional
        What to print for a label, where that is not the label itself.
    nlp : str or spacy.Language, optional
        The spaCy pipeline that parses texts for the word templates. None only splits sentences.
    window : optional
        The part of each text that the model reads, as a grounder found it. Word rules ignore the
        rest. With None they read all.

    Attributes
    ----------
    certificate : Certificate or None
        What ``certify`` showed of these rules. An edited copy has none.

    Examples
    --------
    >>> import pandas as pd
    >>> from neurologic.logic import Clause, Column, Compare, RuleSet
    >>> fever = Compare(Column("temperature"), ">", 38)
    >>> rules = RuleSet([Clause((fever,), "ill"), Clause((), "well")])
    >>> print(rules)
    if temperature > 38 then ill
    otherwise well
    >>> rules.predict(pd.DataFrame({"temperature": [36.5, 39.1]})).tolist()
    ['well', 'ill']
    """

    clauses: tuple[Clause, ...]
    columns: tuple[str, ...] = ()
    class_names: Mapping[Scalar, str] = field(default_factory=dict, hash=False)
    nlp: Nlp = field(default=None, compare=False)
    window: Window | None = None
    certificate: Certificate | None = field(default=None, init=False)  # so replace() drops it

    def __post_init__(self) -> None:
        clauses = tuple(
            c if c.label is None else replace(c, label=scalar(c.label)) for c in self.clauses
        )
        object.__setattr__(self, "clauses", clauses)
        object.__setattr__(self, "columns", tuple(self.columns))
        if not clauses or clauses[-1].conditions or not all(c.conditions for c in clauses[:-1]):
            raise ValueError("The last clause, and only the last, must have no conditions.")

    @property
    def n_clauses(self) -> int:
        """The number of clauses, with the default."""
        return len(self.clauses)

    @property
    def n_conditions(self) -> int:
        """The number of conditions in all. An interval counts as two."""
        return len(conditions_in(self.clauses))

    @property
    def mean_length(self) -> float:
        """Conditions per clause, without the default."""
        return self.n_conditions / max(self.n_clauses - 1, 1)

    @property
    def used_columns(self) -> list[str]:
        """The columns that the conditions read, in the order of their first use."""
        # Clauses that use the same table of points read the same columns, so visit it once.
        parts = (c.points if isinstance(c, MostPoints) else c for c in conditions_in(self.clauses))
        return list(dict.fromkeys(name for part in dict.fromkeys(parts) for name in part.columns))

    def predict(self, X: Data) -> np.ndarray:
        """Return the label of the first clause that holds, for each row. None is an abstention.

        A data frame's columns are matched by name, and only those in the rules are needed.
        """
        return labels_of(self.clauses)[self.decide(X)]

    def decide(self, X: Data) -> np.ndarray:
        """Return the index of the first clause that holds, for each row."""
        rows = self.prepare(X)
        deciding = np.full(len(rows), self.n_clauses - 1)
        for index in reversed(range(self.n_clauses - 1)):
            deciding[self.clauses[index].holds(rows)] = index
        return deciding

    def totals(self, X: Data) -> pd.DataFrame:
        """For rules over points, return each row's total, with a column for each score.

        A regressor's scorecard has one column, in the units of the network's output.
        """
        points, rows = self._points(), self.prepare(X)
        return pd.DataFrame(points.value(points.totals(rows)), rows.inputs.index, points.names)

    def explain(self, X: Data) -> pd.DataFrame:
        """Say why each row gets its label.

        Returns
        -------
        DataFrame
            For each row: ``prediction``, the ``clause`` that decided (its index in
            ``to_frame``), that clause's ``rule`` and ``precision``, and the row's ``values``
            in the columns that it reads. For the default, those are all the columns in the rules.
            For rules over points, they are the predicates that give points to the class.
        """
        rows = self.prepare(X)
        deciding = self.decide(rows)
        values = np.empty(len(rows), dtype=object)
        for index in np.unique(deciding):
            indices = np.flatnonzero(deciding == index)
            if self._reads_text():
                texts = as_passages(rows.inputs.take(indices))
                values[indices] = [{"text": text} for text in texts]
            elif names := self._columns_behind(self.clauses[index]):
                values[indices] = rows.frame(names).iloc[indices].to_dict("records")
            else:
                values[indices] = [{} for _ in indices]
        described = self.to_frame()
        columns = {
            "prediction": shown_labels(labels_of(self.clauses), self.class_names)[deciding],
            "clause": deciding,
            "rule": described["rule"].to_numpy()[deciding],
            "precision": described["precision"].to_numpy()[deciding],
            "values": values,
        }
        return pd.DataFrame(columns, index=rows.inputs.index)

    def to_frame(self) -> pd.DataFrame:
        """Return a row per clause: ``rule``, ``class``, ``length``, ``coverage``, ``precision``."""
        records = [
            (c.premise, c.label, len(c.conditions), c.coverage, c.precision) for c in self.clauses
        ]
        frame = pd.DataFrame(records, columns=["rule", "class", "length", "coverage", "precision"])
        frame["class"] = shown_labels(labels_of(self.clauses), self.class_names)
        return frame.astype({"coverage": float, "precision": float}).rename_axis("clause")

    def measured(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> "RuleSet":
        """Return the same rules, with coverage and precision measured on these rows and labels."""
        deciding = self.decide(X)
        y = np.asarray(y)
        if y.shape != deciding.shape or not len(y):
            raise ValueError(f"Expected a label for each of {len(deciding)} rows, got {y.shape}.")
        labels = [clause.label for clause in self.clauses if clause.label is not None]
        if labels and not comparable(pd.unique(y), labels):
            raise ValueError(
                f"y holds labels such as {scalar(y[0])!r}, but the rules predict ones such as "
                f"{labels[0]!r}. Convert y to those."
            )
        weights = check_weights(sample_weight, len(y))
        decided = np.bincount(deciding, weights, self.n_clauses).tolist()
        is_right = agreement(y, labels_of(self.clauses)[deciding])
        right = np.bincount(deciding, weights * is_right, self.n_clauses).tolist()
        total = sum(decided)
        clauses = (
            replace(
                clause,
                coverage=count / total,
                precision=hits / count if count and clause.label is not None else None,
            )
            for clause, count, hits in zip(self.clauses, decided, right, strict=True)
        )
        return replace(self, clauses=tuple(clauses))._with_certificate(self.certificate)

    def named(self, names: Mapping[str, str]) -> "RuleSet":
        """Return the same rules, in which some predicates print and save under your names.

        ``names`` is a dict from a predicate, as ``used_columns`` lists it, to its name.
        """
        renamed = replace(self, clauses=with_names(self.clauses, names))
        return renamed._with_certificate(self.certificate)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rules as JSON. An existing file is replaced atomically."""
        parts = self.clauses, self.columns, self.class_names, self.nlp, self.window
        rule_files.save(path, *parts, self.certificate)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, functions: Functions = (), nlp: Nlp = None
    ) -> "RuleSet":
        """Read rules written by ``save``. This runs no code from the file.

        A clause loses its coverage and precision if the file was edited in a way that can change
        them. ``measured`` gives new ones. Any such edit drops the certificate.

        Parameters
        ----------
        path : path
            The JSON file.
        functions : list or dict of callables, optional
            Your own functions and templates, which the file holds only by name.
        nlp : str or spacy.Language, optional
            The spaCy pipeline, if word rules were fitted with your own.
        """
        rules, certificate = rule_files.load(path, cls, functions, nlp)
        return rules._with_certificate(certificate)

    def to_python(self, name: str = "predict", *, score: bool | str = False) -> str:
        """Return the source of a function of one row (a dict), which needs only ``math``.

        If the rules use your own functions, it takes a dict of them as its second argument.
        ``score`` is as for ``to_sql``.
        """
        if score is not False:
            return Python().score_function(*self._score(score), name)
        return Python().function(self.clauses, name)

    def to_sql(self, table: str | None = None, *, score: bool | str = False) -> str:
        """Return a ``CASE`` expression for SQLite, DuckDB and PostgreSQL. Points need a subquery.

        ``table`` qualifies the columns. Keep the expression's comments and line breaks. With
        ``score=True`` it gives a scorecard's total in place of the class. Of several, name one.
        """
        check_names(self.columns, self.used_columns, table)
        if score is not False:
            return Sql(table).score_expression(*self._score(score))
        return Sql(table).expression(self.clauses)

    def __str__(self) -> str:
        return rules_text(*self._printed())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return str(render("notebook", render("rules", *self._printed())))

    def _printed(self) -> tuple[list[PrintedClause], list[Note | PrintedCard]]:
        clauses, notes = printed_rules(self.clauses, self.class_names, self.window)
        lines = self.certificate.describe(self.class_names) if self.certificate else []
        return clauses, [*notes, *map(Note, lines)]

    def _with_certificate(self, certificate: Certificate | None) -> "RuleSet":
        """Attach a certificate to rules that were just built."""
        object.__setattr__(self, "certificate", certificate)
        return self

    def _points(self) -> Points:
        if len(tables := points_in(self.clauses)) != 1:
            raise ValueError(
                f"Scores need rules with one table of points, and these have {len(tables)}. "
                "ScorecardGrounder makes such rules."
            )
        return tables[0]

    def _score(self, score: bool | str) -> tuple[Points, str]:
        points = self._points()
        if score is True and len(points.scored) == 1:
            return points, points.scored[0]
        if score not in points.names:
            raise ValueError(f"score must be one of {list(points.names)!r:.300}, got {score!r}.")
        return points, str(score)

    def _columns_behind(self, clause: Clause) -> Sequence[str]:
        """Return the columns that explain a clause. For points, only those of its class's score."""
        first = (clause if clause.conditions else self.clauses[0]).conditions
        if len(first) != 1 or not isinstance(first[0], MostPoints) or first[0].negated:
            return clause.columns or self.used_columns
        points = first[0].points
        if points.lines:
            return points.columns
        name = first[0].name if clause.conditions else points.names[-1]
        return list(dict.fromkeys(member.column for member in points.awards[name]))

    def _reads_text(self) -> bool:
        return any(part.reads_text for part in conditions_in(self.clauses))

    def prepare(self, X: Data) -> Rows:
        """Return the input as the conditions read it."""
        if self.window is not None and self._reads_text():
            if isinstance(X, WindowedRows) and X.window == self.window:
                return X
            return WindowedRows(X.inputs if isinstance(X, Rows) else X, self.window, self.nlp)
        if isinstance(X, Rows):
            return X
        rows = Rows(as_passages(X) if self._reads_text() else X, self.columns, self.nlp)
        if self.columns or self.used_columns:
            require_columns(self.used_columns, rows.columns)
        return rows
