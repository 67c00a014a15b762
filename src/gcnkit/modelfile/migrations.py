"""Conversion of model formats 1 and 2 to the current schema. No other module knows them."""

import math
from typing import Any

import numpy as np
import polars as pl

from gcnkit.modelfile.codec import build_record, encode_value
from gcnkit.storage.id_hashing import compute_id_key, hash_ids
from gcnkit.storage.term_hashing import combine_hashes, hash_words

type Record = dict[str, Any]


def build_member(predictor: Record, weight: float = 1.0, power: float = 1.0) -> Record:
    return build_record(
        "ensemble_member", predictor=predictor, weight=weight, inverse_temperature=power
    )


def build_ensemble(objective: Record | None, members: list[Record], power: float = 1.0) -> Record:
    return build_record("ensemble", objective=objective, members=members, inverse_temperature=power)


def build_task_model(state: Record, ensembles: list[Record]) -> Record:
    return build_record("task_model", state=state, ensembles=ensembles)


# Column encoders


def migrate_feature_encoder(state: dict[str, Any]) -> dict[str, Any]:
    """Return the ``feature_encoder`` record for the old state of a `FeatureEncoder`."""
    return build_record(
        "feature_encoder",
        encoders=list(map(_migrate_column_encoder, state["blocks"])),
        column_types=encode_value(dict(state["verdicts"])),
        notes=state["notes"],
    )


def _migrate_column_encoder(old: dict[str, Any]) -> dict[str, Any]:
    # Old models infer number conventions at `predict`, merge all letter cases and do not clip.
    unbounded = np.array([-np.inf, np.inf])
    match old["type"]:
        case "numbers":
            return build_record(
                "numeric_encoder",
                columns=old["columns"],
                lenient_columns=old["lenient"],
                scaler=_migrate_scaler(old["scaler"]),
                missing_flags=build_record("missing_flags", flag_indices=old["gaps"]["flag"]),
                conventions=["inferred"] * len(old["columns"]),
                stated_group_mark=None,
            )
        case "date":
            return build_record(
                "date_encoder",
                column=old["column"],
                order=old["order"],
                is_lenient=old["lenient"],
                scaler=_migrate_scaler(old["scaler"]),
                cycles=old["cycles"],
                has_missing_flag=old["flagged"],
                day_range=unbounded,
            )
        case "category":
            return build_record(
                "categorical_encoder",
                column=old["column"],
                categories=old["categories"],
                case_sensitive_keys=[],
            )
        case "text":
            return build_record(
                "tfidf_encoder", column=old["column"], terms=old["terms"], idf=old["idf"]
            )
    return build_record(
        "matrix_encoder",
        scaler=old["scaler"] and _migrate_scaler(old["scaler"]),
        fill_values=old["fill"],
        missing_flags=build_record("missing_flags", flag_indices=old["gaps"]["flag"]),
        bounds=unbounded,
    )


def _migrate_scaler(old: dict[str, Any]) -> dict[str, Any]:
    return build_record(
        "scaler",
        origin=old["origin"],
        linear_width=old["knee"],
        center=old["centre"],
        scale=old["scale"],
        limit=old["limit"],
    )


# Labels and objectives


def migrate_label_codec(codec: dict[str, Any]) -> dict[str, Any]:
    """Return the record of a codec for one column, whose classes ignore letter case."""
    return build_record(
        "label_codec",
        columns=[codec["column"]],
        kind=codec["kind"],
        classes=codec["classes"],
        missing=codec["missing"],
        has_columns=False,
        positive=None,
        separator="|",
        case_sensitive_keys=[],
        group_marks=[None],
    )


def migrate_objective(objective: dict[str, Any]) -> dict[str, Any]:
    """Return the record of an objective without binary threshold, label limits or interval."""
    outputs = objective["outputs"]
    if objective["kind"] == "classes":
        return build_record(
            "classification_objective",
            outputs=outputs,
            positive=1,
            threshold=None,
            is_threshold_fixed=False,
        )
    if objective["kind"] == "multilabel":
        return build_record(
            "multilabel_objective",
            outputs=outputs,
            threshold=objective["threshold"],
            is_threshold_fixed=False,
            column_thresholds=[],
            has_columns=False,
            allows_empty=False,
            logit_offset=math.log(max(outputs - 1, 1)),
        )
    return build_record(
        "regression_objective",
        outputs=outputs,
        centers=[objective["center"]],
        spreads=[objective["spread"]],
        lower_limits=[],
        upper_limits=[],
        clips_outliers=False,
        coverage=None,
        half_widths=[None],
    )


# Graph inputs and node models

# What a recipe that was saved before these keys existed was trained with.
_RECIPE_DEFAULTS = {"counts": False, "batch_size": None, "fanout": (-1,)}


def migrate_node_model(fitted: dict[str, Any], params: dict[str, Any]) -> Record:
    ensemble = fitted["ensemble"]
    objective = migrate_objective(ensemble["objective"])
    members = [
        build_member(
            build_record(
                "node_predictor", recipe=migrate_recipe(each["recipe"]), weights=each["weights"]
            ),
            each["share"],
            each["power"],
        )
        for each in ensemble["networks"]
    ]
    state = build_record(
        "node_state",
        codec=migrate_label_codec(fitted["codec"]),
        split_column=fitted["split"],
        encoder=migrate_feature_encoder(fitted["encoder"]),
        inputs=migrate_input_state(ensemble["facts"]),
        fallbacks=_migrate_fallbacks(ensemble, objective),
    )
    return build_task_model(state, [build_ensemble(objective, members, ensemble["power"])])


def migrate_recipe(recipe: dict[str, Any]) -> Record:
    return build_record("recipe", **_RECIPE_DEFAULTS | recipe)


def migrate_id_index(ids: Any) -> Record:
    """Return the ``id_index`` record for a sequence of ids in clear."""
    ids = pl.Series(ids, dtype=pl.String)
    key = compute_id_key(ids)
    return build_record("id_index", key=key, hashes=hash_ids(ids, key))


def migrate_input_state(facts: dict[str, Any]) -> Record:
    """Return the ``input_state`` record for an old ``facts`` dict. Other keys are ignored."""
    converters = {
        "feature_bins": ("feature_bins", lambda bins: build_record("quantile_bins", **bins)),
        "degree_bins": ("degree_bins", lambda bins: build_record("quantile_bins", **bins)),
        "degree_scale": ("degree_scale", _migrate_degree_scale),
        "log_degree_scale": ("count_center", _migrate_log_degree_scale),
        "id_index": ("ids", migrate_id_index),
        "edge_fingerprint": ("witnesses", lambda rows: _migrate_fingerprint(facts["ids"], rows)),
    }
    return build_record(
        "input_state",
        directed=facts["directed"],
        weighted=facts["weighted"],
        is_sparse=facts.get("sparse"),
        is_signed=facts.get("signed"),
        norm_scale=facts.get("shrinkage"),
        embedding=facts.get("positions"),
        coherence=facts.get("coherence"),
        **{
            key: convert(facts[old_key]) if old_key in facts else None
            for key, (old_key, convert) in converters.items()
        },
    )


def _migrate_fallbacks(ensemble: dict[str, Any], objective: Record) -> Record:
    """Outside its graph, a transductive model averaged its inductive networks, or its reserve."""
    networks, has_features = ensemble["networks"], "sparse" in ensemble["facts"]
    recipes = [_RECIPE_DEFAULTS | network["recipe"] for network in networks]
    inductive = [
        index
        for index, recipe in enumerate(recipes)
        if not recipe["spectral"] and (has_features or recipe["degrees"] or recipe["counts"])
    ]
    selected = [index for index, network in enumerate(networks) if network["share"] > 0]
    indices = [index for index in selected if index in inductive] or inductive
    transfer = None
    if indices and indices != selected:
        transfer = build_record(
            "mixture",
            objective=objective,
            member_indices=indices,
            weights=[networks[index]["share"] or 1.0 for index in indices],
            member_inverse_temperatures=[networks[index]["power"] for index in indices],
            inverse_temperature=ensemble["power"],
        )
    return build_record(
        "node_fallbacks",
        unlabelled=None,
        transfer=transfer,
        labelled_transfer=None,
        sparse=None,
        mean_degree=1.0,
        label_radius=None,
        is_portable=bool(indices),
        unsupervised_rows=None,
    )


def _migrate_degree_scale(scale: np.ndarray) -> Record:
    center, spread = scale
    bound = np.full_like(center, 6)
    return build_record(
        "degree_scale", center=center, spread=spread, lower=-bound, upper=bound, density_range=None
    )


def _migrate_log_degree_scale(center: float) -> Record:
    return build_record("log_degree_scale", center=center, is_relative=False)


def _migrate_fingerprint(ids: Any, neighbors: np.ndarray) -> Record:
    """Keep every stored edge, so that the same graphs match. ``neighbors`` has -1 for none."""
    ids = pl.Series(ids, dtype=pl.String)
    key, sources = f"edges:{compute_id_key(ids)}", np.flatnonzero(neighbors >= 0)
    endpoints = hash_ids(ids, key)[np.stack([sources, neighbors[sources]], axis=1)]
    return build_record(
        "edge_fingerprint", key=key, endpoints=endpoints[np.argsort(endpoints[:, 0])]
    )


# Link and embedding models

_WEIGHT_NAMES = {"evidence": "pair_input", "hidden": "hidden_bias", "direct": "pair_skip"}
_INPUT_FACTS = ("weighted", "ids", "witnesses", "positions", "coherence")


def migrate_link_model(fitted: dict[str, Any], params: dict[str, Any]) -> Record:
    recipe, facts, networks = (fitted["model"][key] for key in ("recipe", "facts", "weights"))
    is_autoencoder = recipe["name"] == "paper"
    state = build_record(
        "link_state",
        encoder=migrate_feature_encoder(fitted["encoder"]),
        inputs=_migrate_inputs(facts),
        weighting=_migrate_weighting(facts),
        degree_spread=None if is_autoencoder else facts["degree_scale"][1],
        is_bipartite=fitted["two_sided"],
        candidate_scale=1,
    )
    predictors = [
        build_record(
            "link_network",
            network="autoencoder" if is_autoencoder else "pair",
            hidden=recipe["hidden"],
            layers=recipe["layers"],
            sketch_width=0 if is_autoencoder else recipe.get("sketch", 128),
            batch_size=recipe.get("batch_size"),
            weights={_WEIGHT_NAMES.get(name, name): array for name, array in weights.items()},
        )
        for weights in networks
    ]
    return build_task_model(state, [build_ensemble(None, list(map(build_member, predictors)))])


def migrate_embedding_model(fitted: dict[str, Any], params: dict[str, Any]) -> Record:
    model, encoder = fitted["model"], fitted["encoder"]
    if encoder:
        encoder, facts, weights = migrate_feature_encoder(encoder), model["facts"], model["weights"]
        predictor = build_record(
            "contrastive_encoder",
            layers=model["recipe"]["layers"],
            weights={name: array for name, array in weights.items() if name != "centre"},
            center=weights["centre"],
        )
    else:
        facts, id_index = {"weighted": False}, migrate_id_index(model["ids"])
        predictor = build_record("embedding_table", id_index=id_index, vectors=model["vectors"])
    state = build_record(
        "embedding_state",
        encoder=encoder,
        inputs=_migrate_inputs(facts),
        weighting=_migrate_weighting(facts),
        is_strict=False,
    )
    return build_task_model(state, [build_ensemble(None, [build_member(predictor)])])


def _migrate_inputs(facts: dict[str, Any]) -> Record:
    kept = {key: facts[key] for key in _INPUT_FACTS if key in facts}
    return migrate_input_state(kept | {"directed": False})


def _migrate_weighting(facts: dict[str, Any]) -> Record | None:
    if "sparse" not in facts:
        return None
    idf, norm = facts.get("rarity"), facts.get("length")
    is_sparse = idf is not None or (norm is None and facts["sparse"])
    return build_record("feature_weighting", is_sparse=is_sparse, idf=idf, norm=norm)


# Whole-graph and text models

# The atom and bond features before R/S and E/Z were added.
_MOLECULE_WIDTHS = [21, 12]
_MARGIN_SCALE = 4.0
_STANDARDIZER_NAMES = {"roles": "degrees", "own": "node_summary", "all": "full_summary"}


def migrate_graph_model(fitted: dict[str, Any], params: dict[str, Any]) -> Record:
    facts = fitted["facts"]
    nodes, edges, descriptors, graphs = fitted["encoder"]["encoders"]
    encoder = build_record(
        "collection_encoder",
        nodes=migrate_feature_encoder(_unmark_category_codes(nodes)),
        edges=migrate_feature_encoder(_unmark_category_codes(edges)),
        descriptors=migrate_feature_encoder(descriptors),
        graphs=migrate_feature_encoder(graphs),
        molecule_widths=_MOLECULE_WIDTHS if fitted["encoder"]["molecules"] else None,
    )
    # Only the statistics that the model's networks read were stored.
    scales = build_record(
        "collection_scales",
        mean_node_count=facts["size"],
        is_directed=facts.get("directed", False),
        mean_weight=facts.get("weight"),
        gain=facts.get("gain", 1.0),
    )
    standardizers = {
        name: build_record(
            "collection_standardizer",
            mean=facts[old_name][0],
            std=facts[old_name][1],
            summed_columns=facts.get(f"{old_name}.columns"),
        )
        for old_name, name in _STANDARDIZER_NAMES.items()
        if old_name in facts
    }
    state = build_record(
        "graph_state",
        codec=migrate_label_codec(fitted["codec"]),
        encoder=encoder,
        scales=scales,
        standardizers=standardizers,
        columns=fitted["columns"],
    )
    ensembles = [
        build_ensemble(
            migrate_objective(ensemble["objective"]),
            list(map(_migrate_graph_network, ensemble["networks"])),
            ensemble["power"],
        )
        for ensemble in fitted["ensembles"]
    ]
    return build_task_model(state, ensembles)


def _migrate_graph_network(network: dict[str, Any]) -> Record:
    predictor = build_record(
        "graph_network_predictor",
        recipe_name=network["recipe"]["name"],
        layers=network["recipe"]["layers"],
        weights=network["weights"],
    )
    return build_member(predictor, network["share"])


def _unmark_category_codes(encoder: dict[str, Any]) -> dict[str, Any]:
    """Remove the ``#`` that marked the integers of a node or edge column as categories."""
    blocks = []
    for block in encoder["blocks"]:
        keys = list(block.get("categories", ()))
        is_marked = any(keys) and all(key[0] == "#" and key[-1].isdigit() for key in keys if key)
        unmarked = [key and key[1:] for key in keys]
        blocks.append(block | {"categories": unmarked} if is_marked else block)
    return encoder | {"blocks": blocks}


def migrate_text_model(fitted: dict[str, Any], params: dict[str, Any]) -> Record:
    model = fitted["model"]
    (kind, objective), recipe = model["objective"], model["networks"][0]["recipe"]
    prior = np.asarray(model["prior"], np.float64).clip(1e-12, 1 - 1e-12)
    prior_logits = np.log(prior if kind == "classes" else prior / (1 - prior))
    objective = migrate_objective(objective | {"kind": kind})
    # Unlike the networks' outputs, the prior and the SVM's margins had no offset.
    offset, members = objective.get("logit_offset", 0.0), []
    for network in model["networks"]:
        weights, layers = network["weights"], range(recipe["layers"])
        predictor = build_record(
            "text_network_predictor",
            word_messages=[weights[f"words{layer}"] for layer in layers],
            layer_weights=[weights[f"layer{layer}"] for layer in layers[1:]],
            prior_outputs=(prior_logits / network["power"] + offset).astype(np.float32),
        )
        members.append(build_member(predictor, network["share"], network["power"]))
    if linear := model["linear"]:
        predictor = build_record(
            "linear_text_predictor",
            vocabulary=_migrate_vocabulary(linear["vocabulary"]),
            weights=linear["weights"],
            bias=linear["bias"] + offset / _MARGIN_SCALE,
        )
        members.append(build_member(predictor, linear["share"], linear["power"]))
    words = build_record(
        "word_nodes",
        vocabulary=_migrate_vocabulary(model["lexicon"]["vocabulary"]),
        degrees=model["lexicon"]["degrees"],
        normalization=recipe["normalization"],
        gain=recipe["gain"],
    )
    codec = migrate_label_codec(fitted["codec"])
    state = build_record("text_state", codec=codec, text_column=fitted["text"], words=words)
    ensemble = build_ensemble(objective, members, model["power"])
    return build_task_model(state, [ensemble])


def _migrate_vocabulary(vocabulary: dict[str, Any]) -> Record:
    """Replace each word, or pair of words joined by a space, by its hash."""
    terms = pl.Series(vocabulary["terms"], dtype=pl.String)
    first, second = terms.str.split_exact(" ", 1).struct.unnest()
    hashes, is_pair = hash_words(first), second.is_not_null().to_numpy()
    hashes[is_pair] = combine_hashes(hashes[is_pair], hash_words(second.drop_nulls()))
    return build_record(
        "vocabulary",
        hashes=hashes,
        idf=vocabulary["idf"],
        is_sublinear=vocabulary["damped"],
        max_length=vocabulary["longest"],
    )


def migrate_estimator(state: dict[str, Any]) -> Record:
    """Return the ``saved_estimator`` record for the state of a file in format 1 or 2."""
    migrate_model = {
        "NodeClassifier": migrate_node_model,
        "NodeRegressor": migrate_node_model,
        "LinkPredictor": migrate_link_model,
        "NodeEmbedder": migrate_embedding_model,
        "GraphClassifier": migrate_graph_model,
        "GraphRegressor": migrate_graph_model,
        "TextClassifier": migrate_text_model,
    }[state["estimator"]]
    fitted, params = state["fitted"], state["params"]
    return build_record(
        "saved_estimator",
        estimator=state["estimator"],
        params=params,
        metrics=fitted["metrics"],
        notes=fitted["notes"],
        # These formats read both edge columns as one id space.
        reading=fitted["reading"] | ({"id_spaces": "shared"} if fitted["reading"] else {}),
        model=migrate_model(fitted, params),
    )
