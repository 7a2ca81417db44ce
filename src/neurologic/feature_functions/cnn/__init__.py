"""Kim's sentence CNN, with its vocabulary, word vectors and optimiser."""

from neurologic.feature_functions.cnn.estimator import SentenceCNN

__all__ = ["SentenceCNN"]
