"""The kind of input that a model was fitted on."""

from enum import Enum

from neurologic.data.inputs import Inputs, Texts


class InputKind(Enum):
    """What the rows are to the model. It is decided once, at fit, and stored on the Predictor."""

    TABLE = "table"
    TEXTS = "texts"
    TEXT_PAIRS = "text pairs"
    IMAGES = "images"  # image objects or files, which a preprocessor turns into pixels
    OTHER = "other"  # such as signals, tensors of pixels, or a data set that is read lazily

    @classmethod
    def of(cls, rows: Inputs, *, takes_images: bool, has_tokenizer: bool) -> "InputKind":
        """Decide from the rows and the model, since strings may also be paths or categories."""
        if takes_images:
            return cls.IMAGES
        if isinstance(rows, Texts):
            return cls.TEXTS
        if has_tokenizer and rows.holds_pairs:
            return cls.TEXT_PAIRS
        return cls.TABLE if rows.has_columns else cls.OTHER
