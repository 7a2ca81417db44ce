"""Choosing the decoder that implements the user's ``target`` on one network."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from neurologic._utils.checks import suggestion
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.network import Network
from neurologic.models.outputs import OutputSpec
from neurologic.predicates import decoders
from neurologic.predicates.classes import unique_names
from neurologic.targets import Bands, Groups, Target, Threshold, Tokens


def decoder_for(
    target: Target | None, network: Network, class_names: Sequence[Any] | None
) -> decoders.OutputDecoder:
    """Bind the user's ``target`` to a network. ``class_names`` names its outputs."""
    spec = network.output_spec
    names = network.class_names if class_names is None else class_names
    if spec.task == "regression":
        advice = f"but rules predict classes. Bin its output with {decoders.BANDS}."
        if spec.is_sure and isinstance(target, Threshold | Groups | None):
            raise ValueError(f"This model is a regressor, {advice}")
        if target is None:
            raise ValueError(f"This model has a regressor's loss, {advice} {decoders.USE_ARGMAX}")
    if target is None:
        return decoders.OutputDecoder(names, spec)
    if spec.task == "multilabel" and class_names is None and names == [0, 1]:
        names = None  # skorch gives a label's two values as the classes
    if isinstance(target, Threshold | Groups):
        return _by_probability(target, names, spec)
    if isinstance(target, Bands):
        if target.output is None:
            return decoders.BandDecoder(class_names, spec, edges=target.edges, output=None)
        position = _position(target.output, names)
        return decoders.BandDecoder(None, spec, edges=target.edges, output=position)
    if isinstance(target, Tokens):
        ids = _token_ids(target.choices, network)
        names = target.choices if class_names is None else class_names
        return decoders.TokenDecoder(names, OutputSpec(gives_logits=True), ids=ids)
    if callable(target) and not isinstance(target, type):
        return decoders.FunctionDecoder(class_names, function=target, own_names=network.class_names)
    raise TypeError(
        "target must be a Threshold, Bands, Groups or Tokens from neurologic.targets, or a "
        f"function of the model's output, got {target!r:.80}. Pass labels to fit, as y."
    )


def _by_probability(
    target: Threshold | Groups, names: Sequence[Any] | None, spec: OutputSpec
) -> decoders.OutputDecoder:
    decoder = decoders.ProbabilityDecoder(names, spec, outputs=names)
    if isinstance(target, Groups):
        groups = [sorted({_position(x, names) for x in group}) for group in target.groups.values()]
        are_exclusive = spec.task != "multilabel"
        return replace(decoder, names=[*target.groups], groups=groups, are_exclusive=are_exclusive)
    decoder = replace(decoder, threshold=target.probability)
    if target.output is not None:
        groups = [[_position(target.output, names)]]
        are_exclusive = spec.task == "multiclass"
        if spec.task is None and spec.gives_logits and names is not None:
            raise ValueError(
                "This model does not say whether its probabilities come from a softmax or a "
                "sigmoid. Set model.config.problem_type to 'single_label_classification' for a "
                "softmax, or to 'multi_label_classification' for a sigmoid."
            )
        return replace(decoder, names=[False, True], groups=groups, are_exclusive=are_exclusive)
    if spec.task == "multilabel" and spec.is_sure and len(names or ()) > 1:
        raise ValueError(f"This model is multilabel. {decoders.CHOOSE_LABEL}")
    return decoder


def _position(output: int | str, names: Sequence[Any] | None) -> int:
    """Find an output by its name, which may itself be a number, or else by its position."""
    given = [] if names is None else list(names)
    known = unique_names(given)
    if output in known:
        return known.index(output)
    if output in given:
        matches = [unique for unique, name in zip(known, given, strict=True) if name == output]
        raise ValueError(f"Several outputs are named {output!r}. Pass one of {matches}.")
    has_numbers = any(isinstance(name, Integral) for name in given)
    if isinstance(output, Integral) and int(output) >= 0 and not has_numbers:
        return int(output)
    advice = f"Its outputs are {known!r:.200}." if known else "Pass a position, or class_names."
    raise ValueError(f"This model has no output {output!r}.{suggestion(output, known)} {advice}")


def _token_ids(choices: Sequence[str], network: Network) -> list[int]:
    if not isinstance(network, TokenNetwork):
        raise ValueError("Tokens needs texts as X, and the model's tokenizer. Pass tokenizer=.")
    tokenizer = network.tokenizer
    ids: dict[int, str] = {}
    for choice in choices:
        pieces = tokenizer(choice, add_special_tokens=False)["input_ids"]
        is_unknown = pieces == [tokenizer.unk_token_id] and choice != tokenizer.unk_token
        if len(pieces) != 1 or is_unknown:
            raise ValueError(
                f"The choice {choice!r} is not one known token: it splits into "
                f"{[tokenizer.decode([piece]) for piece in pieces]}. Choose another, or try it "
                "with or without a leading space."
            )
        if pieces[0] in ids:
            raise ValueError(f"{ids[pieces[0]]!r} and {choice!r} are the same token. Drop one.")
        ids[pieces[0]] = choice
    return list(ids)
