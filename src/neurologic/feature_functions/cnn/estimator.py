"""A sentence classifier that takes in knowledge through feature functions or distillation."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Self, cast
from zlib import crc32

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.model_selection import train_test_split
from sklearn.utils import Tags, column_or_1d, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted
from torch.nn.functional import cross_entropy
from tqdm.auto import tqdm

from neurologic._utils.checks import Seed, check_count, check_number, check_row_order, make_rng
from neurologic._utils.estimator import Estimator, all_or_nothing
from neurologic._utils.progress import progress_bar
from neurologic.data.inputs import as_inputs, as_texts
from neurologic.feature_functions.apply import FeatureFunction, by_name, versions
from neurologic.feature_functions.cnn.network import ConvolutionalNetwork
from neurologic.feature_functions.cnn.optimizer import Backup, LazyAdadelta
from neurologic.feature_functions.cnn.vectors import VectorSource
from neurologic.feature_functions.cnn.vocabulary import initial_vocabulary, with_words_of, word_ids
from neurologic.models.runtime.borrowing import Undo, undoing
from neurologic.models.runtime.devices import on_device, resolve_device

_DROPOUT = 0.5
_MAX_NORM = 3.0
_LABEL_WEIGHT_DECAY = 0.95


@dataclass(eq=False, repr=False)
class SentenceCNN(ClassifierMixin, Estimator):
    """Kim's (2014) convolutional classifier of raw text, with fine-tuned word vectors.

    Parameters
    ----------
    functions : list of callable, default=()
        Feature functions from text to text, run in order on each mini-batch and at prediction.
        They may be changed with ``set_params`` between calls to `partial_fit`.
    distill : list of callable, default=()
        Rules to distil into the weights (Hu et al. 2016). Each says: where this function changes
        a text, the text's class is that of the result. `predict` then gives the student's
        prediction and `teacher_predict` the teacher's.
    rule_strength : float, default=6.0
        How strongly the teacher follows the rules in ``distill``.
    vectors : str, path or spaCy model, optional
        A word2vec or GloVe file, or a spaCy model or its name. Random vectors by default.
    max_epochs : int, default=25
        The most passes that `fit` makes over the texts.
    patience : int, default=5
        `fit` stops after this many epochs without a better validation score, and keeps the best.
    validation_fraction : float or None, default=0.1
        The fraction of texts held out when `fit` gets no ``X_val``. With None, all are trained on
        for ``max_epochs``.
    batch_size : int, default=50
        Texts per step.
    device : str or torch.device, optional
        CUDA if there is one, by default. Between calls the weights are kept on the CPU.
    verbose : bool, default=True
        Whether a long fit shows a progress bar.
    random_state : int or RandomState, optional
        Seeds the starting weights, the validation split, the batches and dropout.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of `predict_proba`'s columns.
    module_ : torch.nn.Module
        Maps the word ids from `encode` to logits.
    vocabulary_ : dict
        The id of each word that it knows.
    n_epochs_ : int
        The number of epochs that trained the current weights.
    validation_scores_ : list of float
        Validation accuracy after each epoch of `fit`.

    Examples
    --------
    >>> from neurologic import a_but_b
    >>> texts = ["a good film", "a bad film", "bad start but good", "good start but bad"] * 25
    >>> labels = ["liked", "disliked"] * 50
    >>> cnn = SentenceCNN([a_but_b], max_epochs=5, random_state=0).fit(texts, labels)
    >>> cnn.predict(["A bad idea, but a good film."]).tolist()
    ['liked']
    """

    functions: Sequence[FeatureFunction] = ()
    _: KW_ONLY
    distill: Sequence[FeatureFunction] = ()
    rule_strength: float = 6.0
    vectors: VectorSource = None
    max_epochs: int = 25
    patience: int = 5
    validation_fraction: float | None = 0.1
    batch_size: int = 50
    device: str | torch.device | None = None
    verbose: bool = True
    random_state: Seed = None

    module_: ConvolutionalNetwork = field(init=False)
    _seen_this_epoch: set[int] | None = field(default=None, init=False)  # checksums of texts

    @all_or_nothing
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Train from the start, stopping early on ``X_val`` and ``y_val`` or on held-out texts."""
        self._check_parameters()
        texts, labels = _check_labelled(X, y)
        if (X_val is None) != (y_val is None):
            raise ValueError("Pass X_val and y_val together, or neither.")
        self._reset(labels)
        targets = self._targets(labels)
        rows = np.arange(len(texts))
        validation = None
        if X_val is not None:
            texts_val, labels_val = _check_labelled(X_val, y_val)
            validation = self._rewrite(texts_val), self._targets(labels_val)
        elif self.validation_fraction is not None:
            rows, held_out = self._split(labels)
            validation = self._rewrite(texts, held_out), targets[held_out]
        self._build(self._rewrite(texts, rows))

        self.module_ = self._working_module()
        best_score, best_epoch, best_weights = (-np.inf, -np.inf), 0, None
        with progress_bar("Training", self.max_epochs * len(rows), "text", self.verbose) as bar:
            for epoch in range(1, self.max_epochs + 1):
                self.n_epochs_ = epoch
                self._train_epoch(texts, targets, rows, bar, undo=None)
                if validation is None:
                    continue
                score = self._validation_score(*validation)
                self.validation_scores_.append(score[0])
                if score > best_score:
                    best_score, best_epoch = score, epoch
                    best_weights = deepcopy(self.module_.state_dict())
                elif epoch - best_epoch >= self.patience:
                    break
        if best_weights is not None:
            self.module_.load_state_dict(best_weights)
            self.n_epochs_ = best_epoch
        self.module_.cpu()
        # Its state is twice the model's size, and belongs to the last epoch, not the best.
        self._optimizer = LazyAdadelta()
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Train for one more pass over these texts, keeping the weights and adding new words.

        The first call takes the ``classes``, if its ``y`` does not hold them all. A call that
        fails or is interrupted changes nothing.
        """
        self._check_parameters()
        undoing(partial(self._train_further, *_check_labelled(X, y), classes))
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most likely class of each text."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probability of each class for each text."""
        check_is_fitted(self)
        texts = self._rewrite(as_texts(X))
        return _probabilities(self._logits(self._working_module(), texts))

    def teacher_predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most likely class of each text after applying the rules in ``distill``."""
        best = self.teacher_predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def teacher_predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the teacher's probabilities: the student's, wherever no rule applies."""
        check_is_fitted(self)
        if not by_name(self.distill, "distill"):
            raise ValueError("There is no teacher without a rule, such as distill=[a_but_b].")
        module = self._working_module()
        texts = self._rewrite(as_texts(X))
        support = self._rule_support(module, texts, np.arange(len(texts)))
        return _probabilities(self._logits(module, texts) + support)

    def encode(self, texts: ArrayLike) -> torch.Tensor:
        """Return the input of ``module_``: word ids after the feature functions, padded with 0."""
        check_is_fitted(self)
        return word_ids(self._vocabulary, self._rewrite(as_texts(texts)))

    @property
    def vocabulary_(self) -> dict[str, int]:
        return dict(self._vocabulary)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags

    def _check_parameters(self) -> None:
        by_name(self.functions)
        by_name(self.distill, "distill")
        resolve_device(self.device)
        for name in ["max_epochs", "patience", "batch_size"]:
            check_count(name, getattr(self, name))
        check_number("rule_strength", self.rule_strength, 0, 1e6)

    def _reset(self, labels: ArrayLike) -> None:
        classes = np.unique(labels)
        if len(classes) < 2:
            raise ValueError(
                f"Two or more classes are needed; got {classes.tolist()}. "
                "In partial_fit, list them all in classes=."
            )
        self.classes_ = classes
        self._rng = make_rng(self.random_state)

    def _targets(self, labels: np.ndarray) -> np.ndarray:
        if unknown := set(labels.tolist()) - set(self.classes_.tolist()):
            raise ValueError(f"Labels {unknown} are not among {self.classes_.tolist()}.")
        return np.searchsorted(self.classes_, labels)

    def _split(self, labels: np.ndarray) -> list[np.ndarray]:
        try:
            return train_test_split(
                np.arange(len(labels)),
                test_size=self.validation_fraction,
                stratify=labels,
                random_state=self._rng.integers(2**31),
            )
        except ValueError as error:
            raise ValueError(
                f"Cannot hold out validation_fraction={self.validation_fraction} of {len(labels)} "
                f"texts. Change it, set it to None, or pass X_val and y_val. {error}"
            ) from error

    def _build(self, texts: list[str]) -> None:
        self._vocabulary, vectors = initial_vocabulary(texts, self.vectors, self._rng)
        self.module_ = ConvolutionalNetwork(vectors, len(self.classes_), self._rng).eval()
        self._optimizer = LazyAdadelta()
        self.n_epochs_ = 0
        self._seen_this_epoch = None
        self.validation_scores_: list[float] = []

    def _working_module(self) -> ConvolutionalNetwork:
        """Return ``module_``, or a copy of it on the GPU. Pickles thus always load on a CPU."""
        return cast(ConvolutionalNetwork, on_device(self.module_, resolve_device(self.device)))

    def _rewrite(self, texts: list[str], rows: np.ndarray | None = None) -> list[str]:
        functions = by_name(self.functions)
        chosen = range(len(texts)) if rows is None else rows.tolist()
        return [versions(functions, texts[row], row)[-1] for row in chosen]

    def _train_further(
        self, texts: list[str], labels: np.ndarray, classes: ArrayLike | None, undo: Undo
    ) -> None:
        """Run one pass. Before each in-place change, add the step that reverts it to ``undo``."""
        undo.append(partial(setattr, self, "__dict__", dict(vars(self))))
        undo.append(partial(torch.set_grad_enabled, torch.is_grad_enabled()))
        rewritten = self._rewrite(texts)
        if not hasattr(self, "module_"):
            if isinstance(self.random_state, np.random.RandomState):
                undo.append(partial(self.random_state.set_state, self.random_state.get_state()))
            self._reset(labels if classes is None else classes)
            self._build(rewritten)
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes must stay {self.classes_.tolist()}; got {classes!r}.")
        targets = self._targets(labels)
        self._rng = deepcopy(self._rng)
        self._add_words(rewritten, undo)
        self._count_epoch(texts, undo)
        self.module_ = self._working_module()
        undo.append(self.module_.zero_grad)
        with progress_bar("Training", len(texts), "text", self.verbose) as bar:
            self._train_epoch(texts, targets, np.arange(len(texts)), bar, undo)
        self.module_.cpu()
        undo.clear()

    def _add_words(self, texts: list[str], undo: Undo) -> None:
        embedding = self.module_.embedding
        size = embedding.embedding_dim
        self._vocabulary, vectors = with_words_of(texts, self._vocabulary, size, self._rng)
        if len(vectors):
            for name in ("weight", "num_embeddings"):
                undo.append(partial(setattr, embedding, name, getattr(embedding, name)))
            self.module_.add_words(vectors)

    def _count_epoch(self, texts: list[str], undo: Undo) -> None:
        """Count epochs, which set the distillation weight. Several calls may make up one epoch.

        A new epoch starts when at least half of a call's texts were already seen in this one.
        """
        checksums = {crc32(text.encode(errors="replace")) for text in texts if self.distill}
        seen = self._seen_this_epoch or set()
        new = checksums - seen
        if seen and len(new) > len(checksums) / 2:
            undo.append(partial(seen.difference_update, new))
            seen.update(new)
        else:
            self._seen_this_epoch = checksums
            self.n_epochs_ += 1

    def _train_epoch(
        self, texts: list[str], targets: np.ndarray, rows: np.ndarray, bar: tqdm, undo: Undo | None
    ) -> None:
        module = self.module_
        backup = None if undo is None else Backup(undo)
        device = module.bias.device
        optimizer = self._optimizer.to(device)
        imitation = 1 - _LABEL_WEIGHT_DECAY**self.n_epochs_
        rows = self._rng.permutation(rows)
        for batch in gen_batches(len(rows), self.batch_size):
            rewritten = self._rewrite(texts, rows[batch])
            features = module.pool(word_ids(self._vocabulary, rewritten).to(device))
            # Drawn by numpy, so the same on every device and free of torch's global seed.
            kept = features.new_tensor(self._rng.random(features.shape) >= _DROPOUT)
            logits = module.head(features * kept / (1 - _DROPOUT))
            loss = cross_entropy(logits, torch.tensor(targets[rows[batch]], device=device))
            if self.distill:
                support = self._rule_support(module, rewritten, rows[batch])
                teacher = (logits.detach() + support).softmax(1)
                loss = (1 - imitation) * loss + imitation * cross_entropy(logits, teacher)
            loss.backward()
            optimizer.step(module, backup)
            module.head.weight.data.renorm_(2, 0, _MAX_NORM)
            bar.update(len(rewritten))
        self._optimizer = optimizer.to(torch.device("cpu"))

    def _rule_support(
        self, module: ConvolutionalNetwork, texts: list[str], rows: np.ndarray
    ) -> torch.Tensor:
        """Return what the teacher adds to the student's logits."""
        support = module.bias.new_zeros(len(texts), len(self.classes_))
        labelled = list(zip(texts, rows.tolist(), strict=True))
        for name, rule in by_name(self.distill, "distill").items():
            parts = [versions({name: rule}, text, row)[-1] for text, row in labelled]
            if changed := [index for index, text in enumerate(texts) if parts[index] != text]:
                support[changed] += self._logits(module, [parts[i] for i in changed]).softmax(1)
        return self.rule_strength * support

    @torch.no_grad()
    def _logits(self, module: ConvolutionalNetwork, texts: list[str]) -> torch.Tensor:
        logits = module.bias.new_empty(len(texts), len(self.classes_))
        for start in range(0, len(texts), self.batch_size):
            batch = slice(start, start + self.batch_size)
            logits[batch] = module(word_ids(self._vocabulary, texts[batch]).to(logits.device))
        return logits

    def _validation_score(self, texts: list[str], targets: np.ndarray) -> tuple[float, float]:
        """Return the accuracy, and the negative loss to break ties, which small sets often have."""
        logits = self._logits(self.module_, texts).cpu()
        expected = torch.from_numpy(targets)
        accuracy = (logits.argmax(1) == expected).double().mean()
        return accuracy.item(), -cross_entropy(logits, expected).item()


def _probabilities(logits: torch.Tensor) -> np.ndarray:
    return logits.cpu().double().softmax(1).numpy()  # on the host, since MPS has no float64


def _check_labelled(X: Any, y: ArrayLike | None) -> tuple[list[str], np.ndarray]:
    if y is None:
        raise ValueError("SentenceCNN requires y to be passed, but the target y is None.")
    rows = as_inputs(list(X) if hasattr(X, "__next__") else X)
    check_row_order(rows.index, y=y)
    texts = as_texts(rows)
    labels = column_or_1d(y, warn=True)
    if len(texts) != len(labels) or not texts:
        raise ValueError(
            f"Expected one label for each of one or more texts; got {len(texts)} texts and "
            f"{len(labels)} labels."
        )
    check_classification_targets(labels)
    return texts, labels
