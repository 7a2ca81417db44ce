"""Rules as plain text, and as HTML that needs no JavaScript. All user text is escaped."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape
from typing import Any

import pandas as pd

from neurologic.logic.clause import Clause, show_conditions
from neurologic.logic.conditions import Compare
from neurologic.logic.formulas import LONG_SUM, Sum
from neurologic.logic.legend import Note, legend
from neurologic.logic.lexicons import MostPoints
from neurologic.logic.rows import Scalar

_LINE_WIDTH = 100
_MANY_SCORES, _SCORES_SHOWN = 30, 5
_NOISE, _LARGE_SHIFT = 1e-5, 0.2
_PALEST, _DEEPEST = 0.3, 0.7
_ORANGE, _BLUE = "249 168 37", "66 133 244"

# Colours are inherited or translucent, so one style suits light and dark pages.
STYLE = """
.neurologic table{border-collapse:collapse;color:inherit;font-size:.9em;table-layout:auto;
margin-bottom:.8em}
.neurologic :is(td,th){padding:.35em .7em;text-align:left!important;vertical-align:top;
border:0;border-bottom:1px solid #8884;background:none;white-space:normal}
.neurologic code{color:inherit;background:#8882;padding:.1em .3em;border-radius:3px;
line-height:1.8;white-space:pre-wrap;overflow-wrap:anywhere}
.neurologic mark{color:inherit;background:#f9a82566;border-radius:3px;padding:0 .1em}
.neurologic .quiet{opacity:.7}
.neurologic .crops{display:flex;flex-wrap:wrap;gap:3px;margin:.2em 0 .5em}
.neurologic .crops :is(img,figure){display:block;margin:0;width:112px;font-size:.85em}
.neurologic .failed{opacity:.45}
"""


class Html(str):
    """Markup that is already safe."""

    def __html__(self) -> str:
        """Templates ask for this, and escape whatever lacks it."""
        return self


def styled(body: str) -> str:
    return f'<div class="neurologic"><style>{STYLE}</style>{body}</div>'


def table_html(header: Iterable[object], rows: Iterable[Iterable[object]]) -> Html:
    """Return a table. Every cell that is not Html is escaped."""
    head = "".join(f"<th>{escape(str(name))}</th>" for name in header)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    return Html(f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>")


def frame_html(frame: pd.DataFrame, percent: Iterable[str] = ()) -> Html:
    """Return a data frame's columns as a table, some of them as percentages."""
    shown = frame.assign(**{name: frame[name].map("{:.1%}".format) for name in percent})
    return table_html((name.replace("_", " ") for name in shown), shown.itertuples(index=False))


def _cell(value: object) -> str:
    if isinstance(value, Html):
        return f"<td>{value}</td>"
    return f"<td>{escape(f'{value:.4g}' if isinstance(value, float) else str(value))}</td>"


def highlighted(text: str, spans: Iterable[tuple[int, int]]) -> Html:
    return _marked_up(text, dict.fromkeys(spans, ""))


def shaded(
    text: str, shifts: Sequence[tuple[str, int, int, float]], causal: Collection[tuple[int, int]]
) -> Html:
    """Colour each word by the shift in probability without it. NaN means that it was not tested."""
    largest = max([_NOISE, *(abs(shift) for *_, shift in shifts if not math.isnan(shift))])
    # A sure network barely moves, so shades are relative. Such a text is only paler as a whole.
    depth = _PALEST + (_DEEPEST - _PALEST) * min(largest / _LARGE_SHIFT, 1)
    attributes = {}
    for _, start, end, shift in shifts:
        if math.isnan(shift):
            title, style = "not tested", "background:none;opacity:.5"
        else:
            hue, alpha = _ORANGE if shift < 0 else _BLUE, depth * math.sqrt(abs(shift) / largest)
            title, style = f"{shift:+.2g}", f"background:rgb({hue}/{alpha:.2f})"
        if (start, end) in causal:
            style += ";text-decoration:underline"
        attributes[start, end] = f' title="{title}" style="{style}"'
    return _marked_up(text, attributes)


def _marked_up(text: str, attributes: Mapping[tuple[int, int], str]) -> Html:
    """Of spans that overlap, each gets what those before it left."""
    pieces, done = [], 0
    for (start, end), own in sorted(attributes.items()):
        if end > done:
            start = max(start, done)
            pieces += [escape(text[done:start]), f"<mark{own}>{escape(text[start:end])}</mark>"]
            done = end
    return Html("".join(pieces) + escape(text[done:]))


def rules_text(clauses: Sequence[Clause], class_names: Mapping[Scalar, str]) -> str:
    lines, (shown, notes) = [], _abridged(clauses)
    for index, clause in shown:
        outcome = _class_name(clause, class_names)
        if clause.coverage is not None:
            precision = "" if clause.precision is None else f", precision {clause.precision:.1%}"
            outcome += f"  [covers {clause.coverage:.1%}{precision}]"
        opening = "else if" if index else "if"
        line = f"{opening} {clause.premise} then {outcome}"
        if not clause.conditions:
            line = f"otherwise {outcome}"
        elif len(line) > _LINE_WIDTH or _long_sums(clause):
            premise = "\n    and ".join(laid_out(clause, "\n        "))
            line = f"{opening} {premise}\n    then {outcome}"
        lines.append(line)
    return "\n".join(lines + [note.wrapped(_LINE_WIDTH) for note in notes])


def rules_html(clauses: Sequence[Clause], class_names: Mapping[Scalar, str]) -> Html:
    rows, (shown, notes) = [], _abridged(clauses)
    for index, clause in shown:
        parts = (f"<code>{escape(text)}</code>" for text in laid_out(clause, "\n"))
        premise = " and ".join(parts) or "otherwise"
        shares = ["" if x is None else f"{x:.1%}" for x in (clause.coverage, clause.precision)]
        rows.append([index, Html(premise), _class_name(clause, class_names), *shares])
    table = table_html(["", "first that holds", "class", "covers", "precision"], rows)
    return Html(table + "".join(f'<p class="quiet">{escape(str(note))}</p>' for note in notes))


def _abridged(clauses: Sequence[Clause]) -> tuple[list[tuple[int, Clause]], list[Note]]:
    """Return the clauses to print, and their notes. Under points, all clauses read alike."""
    numbered, notes = list(enumerate(clauses)), legend(clauses)
    parts: list[Any] = [part for clause in clauses for part in clause.conditions]
    if len(clauses) <= _MANY_SCORES or not all(isinstance(part, MostPoints) for part in parts):
        return numbered, notes
    hidden = {part.name for part in parts[_SCORES_SHOWN:]}
    more = f"({len(clauses) - _SCORES_SHOWN - 1:,} such clauses before the last are not shown. "
    left_out = Note(f"{more}to_frame() lists them all.)")
    shown = [*numbered[:_SCORES_SHOWN], numbered[-1]]
    return shown, [left_out, *(note for note in notes if note.name not in hidden)]


def _long_sums(clause: Clause) -> list[Sum]:
    formulas = (c.formula for c in clause.conditions if isinstance(c, Compare))
    return [one for one in formulas if isinstance(one, Sum) and len(one.terms) > LONG_SUM]


def laid_out(clause: Clause, new_line: str) -> list[str]:
    """Write a clause's conditions, with a line for each term of a long sum and for its bound."""
    texts = show_conditions(clause.conditions)
    for one in _long_sums(clause):
        for operator in ("<=", ">"):
            lines = f"{one.written(new_line)}{new_line}{operator} "
            texts = [text.replace(f"{one} {operator} ", lines) for text in texts]
    return texts


def _class_name(clause: Clause, class_names: Mapping[Scalar, str]) -> str:
    name = str(class_names.get(clause.label, clause.label))
    return name if name.isprintable() else repr(name)


class View(pd.DataFrame):
    """A DataFrame with its own view in a notebook. Anything derived from it is a plain one."""

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return pd.DataFrame

    def _html(self, shown: pd.DataFrame) -> Html:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        shown = self.head(pd.get_option("display.max_rows") or len(self))
        note = f'<p class="quiet">{len(shown)} of {len(self)} rows.</p>'
        return styled(self._html(shown) + (note if len(shown) < len(self) else ""))


class NotebookDisplay:
    """Gives an estimator a notebook view of its own. Inside a Pipeline, scikit-learn draws it."""

    def _fitted_html(self) -> str:
        """Return safe markup of what was learned."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        is_fitted = any(name.endswith("_") for name in vars(self))
        learned = self._fitted_html() if is_fitted else '<p class="quiet">Not fitted yet.</p>'
        return styled(f"<p><b>{escape(type(self).__name__)}</b></p>{learned}")

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}
