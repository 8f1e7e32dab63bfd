"""The user's scorer and splitter, and what each of them is given."""

import warnings
from copy import copy
from inspect import signature
from typing import Any

from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    _routing_enabled,
    process_routing,
)

Metadata = dict[str, Any]


def router(estimator: Any) -> MetadataRouter:
    def from_fit(callee: str) -> MethodMapping:
        return MethodMapping().add(caller="fit", callee=callee)

    routes = MetadataRouter(owner=estimator).add_self_request(estimator)
    routes.add(splitter=estimator.cv, method_mapping=from_fit("split"))
    if estimator.scoring is not None:
        scorer = check_scoring(estimator, estimator.scoring)
        routes.add(scorer=scorer, method_mapping=from_fit("score"))
    return routes


def route(estimator: Any, given: Metadata) -> tuple[Metadata, Metadata]:
    """The keywords of the splitter, and those of the scorer."""
    given = {name: value for name, value in given.items() if value is not None}
    if _routing_enabled():
        routed = process_routing(estimator, "fit", **given)
        has_scorer = estimator.scoring is not None
        return routed.splitter.split, routed.scorer.score if has_scorer else {}
    if unknown := given.keys() - {"sample_weight", "groups"}:
        raise TypeError(
            f"fit got {sorted(unknown)}, which it can pass on only after "
            "sklearn.set_config(enable_metadata_routing=True)."
        )
    splitting = {"groups": given.pop("groups", None)}
    if estimator.scoring is None or not given:
        return splitting, {}
    scorer = check_scoring(estimator, estimator.scoring)
    if hasattr(scorer, "_accept_sample_weight"):
        accepts = scorer._accept_sample_weight()
    else:
        parameters = signature(scorer).parameters.values()
        accepts = any(
            p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in parameters
        )
    if not accepts:
        warnings.warn(
            f"The scoring {estimator.scoring!r} does not support sample_weight, so "
            "the fits are weighted but their scores are not.",
            stacklevel=4,
        )
    return splitting, given if accepts else {}


def scorer_of(estimator: Any) -> Any:
    """None for the default. A score of probabilities is told of all the classes."""
    if estimator.scoring is None:
        return None
    scorer = check_scoring(estimator, estimator.scoring)
    if getattr(scorer, "_response_method", "predict") == "predict":
        return scorer
    scorer, classes = copy(scorer), estimator.classes_
    known = {"labels": classes, "pos_label": classes[1] if len(classes) == 2 else None}
    parameters = signature(scorer._score_func).parameters
    unset = {name for name, p in parameters.items() if p.default is None}
    scorer._kwargs = {name: known[name] for name in unset & {*known}} | scorer._kwargs
    return scorer
