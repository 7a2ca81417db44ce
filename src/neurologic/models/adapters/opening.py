"""Setting a model up for some rows: its tokenizer or image processor, pooling and devices."""

import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image
from torch import nn

from neurologic._utils.checks import check_count, check_option
from neurologic.data.inputs import Inputs, Texts, as_inputs
from neurologic.models.adapters.hub import HubNetwork
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.adapters.images import HubImages, TimmImages, images_among, is_image
from neurologic.models.adapters.loading import wrap
from neurologic.models.adapters.pipelines import PipelineEncoder, is_hub_pipeline
from neurologic.models.adapters.sentences import SentenceEncoder, SentenceNetwork
from neurologic.models.layouts import POOLINGS
from neurologic.models.network import Network
from neurologic.models.runtime.devices import resolve_device


def open_network(
    model: Any,
    rows: Inputs,
    *,
    tokenizer: object = None,
    preprocessor: Any = None,
    pooling: str | None = None,
    batch_size: int | None = None,
    device: Any = None,
    needs_head: bool = False,
) -> Network:
    """Wrap the model, ready to run on rows like these.

    With ``needs_head``, a model given by name keeps its saved head, even a language-model head.
    """
    check_option("pooling", pooling, POOLINGS)
    check_count("batch_size", batch_size, optional=True)
    if not (preprocessor is None or callable(preprocessor) or hasattr(preprocessor, "transform")):
        raise TypeError(
            f"preprocessor must be a fitted transformer or a function, got {preprocessor!r:.80}."
        )
    requested = device if isinstance(device, list | tuple) else [device]
    devices = [resolve_device(name) for name in requested]
    network = wrap(model, needs_head)
    network.pooling = pooling
    network.batch_size = batch_size
    if hasattr(model, "fit") and not isinstance(model, nn.Module):
        network.estimator = model
        network.preprocessor = preprocessor
    if device is not None or isinstance(model, str | os.PathLike):
        network.devices = devices

    is_image_processor = "pixel_values" in getattr(preprocessor, "model_input_names", ())
    if preprocessor is None or is_image_processor:
        preprocessor = _image_preprocessor(network, rows, model, preprocessor)
        network.takes_images = preprocessor is not None
    if preprocessor is not None:
        network.preprocessors = [preprocessor, *network.preprocessors]
        network.takes_images |= tokenizer is None and _are_image_files(rows)
    if isinstance(network, SentenceNetwork):
        return _with_sentence_encoder(network, rows, tokenizer)
    if tokenizer is None and _hub_model_takes(network, "input_ids"):
        first = _first_input(network, rows)
        if isinstance(first, Texts) or first.holds_pairs:
            tokenizer = model.tokenizer if is_hub_pipeline(model) else None
            tokenizer = tokenizer or _load_saved("tokenizer", network.module.config)
    if tokenizer is None:
        return network
    tokenizer = _private_copy(tokenizer)
    encoder = PipelineEncoder.of(model, tokenizer) if is_hub_pipeline(model) else None
    in_pairs = _first_input(network, rows).holds_pairs
    return TokenNetwork(**vars(network), tokenizer=tokenizer, encoder=encoder, reads_pairs=in_pairs)


def _with_sentence_encoder(network: SentenceNetwork, rows: Inputs, tokenizer: object) -> Network:
    if tokenizer is not None:
        raise ValueError(
            "A sentence-transformers model prepares texts with its own tokenizer. Drop tokenizer=."
        )
    encoder = SentenceEncoder.of(network.module)
    (text,) = network.texts(rows.head())
    return replace(
        network,
        tokenizer=_private_copy(network.module.tokenizer),
        encoder=encoder,
        reads_pairs=isinstance(text, tuple),
        constants=encoder.constants(text),
    )


def _image_preprocessor(network: Network, rows: Inputs, model: Any, processor: Any) -> Any:
    """Return the step from images to pixels, if these rows need one."""
    is_from_timm = hasattr(network.module, "pretrained_cfg")
    if processor is None and not is_from_timm and not _hub_model_takes(network, "pixel_values"):
        return None
    images = images_among(rows.head().copy())
    if processor is None and not is_image(next(iter(images))):
        return None
    if processor is None and is_from_timm:
        return TimmImages.of(network.module)
    config = getattr(network.module, "config", None)
    processor = processor or getattr(model, "image_processor", None)
    processor = processor or _load_saved("preprocessor", config)
    return HubImages(processor, "L" if getattr(config, "num_channels", 3) == 1 else "RGB")


def _are_image_files(rows: Inputs) -> bool:
    first = rows.data[0] if isinstance(rows.data, list) else None
    if not isinstance(first, str | os.PathLike):
        return False
    return Path(first).suffix.lower() in Image.registered_extensions() and os.path.isfile(first)


def _hub_model_takes(network: Network, input_name: str) -> bool:
    main_input_name = getattr(network.module, "main_input_name", None)
    return isinstance(network, HubNetwork) and main_input_name == input_name


def _first_input(network: Network, rows: Inputs) -> Inputs:
    """Return the first row after any preprocessor, which may give texts or ready tensors."""
    first = rows.head()
    if not network.preprocessors:
        return first
    prepared = network.preprocess(first)
    return Inputs([]) if isinstance(prepared, Mapping | tuple) else as_inputs(prepared)


def _private_copy(tokenizer: Any) -> Any:
    """Calling a tokenizer changes its truncation settings, so only a copy is ever called."""
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = _load_saved("tokenizer", os.fspath(tokenizer))
    if not hasattr(tokenizer, "all_special_ids"):
        raise TypeError(
            f"tokenizer must be a Hugging Face tokenizer, got {tokenizer!r:.80}. Pass any other "
            "function from texts to tensors as preprocessor."
        )
    return copy.deepcopy(tokenizer)


def _load_saved(parameter: str, origin: object) -> Any:
    """Load the tokenizer or image processor saved under a name, or under a config's name."""
    import transformers

    loader = "AutoTokenizer" if parameter == "tokenizer" else "AutoImageProcessor"
    name = getattr(origin, "name_or_path", origin)
    advice = f"Pass the one that the model was trained with as {parameter}=."
    if not name:
        raise ValueError(f"This model was not loaded by name, so it has no {parameter}. {advice}")
    try:
        loaded = getattr(transformers, loader).from_pretrained(name)
    except (ImportError, OSError, TypeError, ValueError) as error:
        raise ValueError(f"Could not load a {parameter} from {name!r}. {advice}") from error
    # A folder with no vocabulary can still give a tokenizer, to which every word is unknown.
    if hasattr(loaded, "all_special_ids") and len(loaded) <= len(loaded.all_special_ids):
        raise ValueError(f"{name!r} holds no vocabulary. {advice}")
    return loaded
