"""Every key of a model file, by record tag. Changing a tag or key requires a migration."""

FORMAT_VERSION = 3

# fmt: off
RECORD_KEYS: dict[str, tuple[str, ...]] = {
    # The file and its ensembles
    "saved_estimator": ("estimator", "params", "metrics", "notes", "reading", "model"),
    "task_model": ("state", "ensembles"),
    "ensemble": ("objective", "members", "inverse_temperature"),
    "ensemble_member": ("predictor", "weight", "inverse_temperature"),
    # Column encoders
    "feature_encoder": ("encoders", "column_types", "notes"),
    "numeric_encoder": (
        "columns", "lenient_columns", "scaler", "missing_flags", "conventions", "stated_group_mark",
    ),
    "date_encoder": (
        "column", "order", "is_lenient", "scaler", "cycles", "has_missing_flag", "day_range",
    ),
    "categorical_encoder": ("column", "categories", "case_sensitive_keys"),
    "tfidf_encoder": ("column", "terms", "idf"),
    "matrix_encoder": ("scaler", "fill_values", "missing_flags", "bounds"),
    "scaler": ("origin", "linear_width", "center", "scale", "limit"),
    "missing_flags": ("flag_indices",),
    # Labels and objectives
    "label_codec": (
        "columns", "kind", "classes", "missing", "has_columns", "positive", "separator",
        "case_sensitive_keys", "group_marks",
    ),
    "classification_objective": ("outputs", "positive", "threshold", "is_threshold_fixed"),
    "multilabel_objective": (
        "outputs", "threshold", "is_threshold_fixed", "column_thresholds", "has_columns",
        "allows_empty", "logit_offset",
    ),
    "regression_objective": (
        "outputs", "centers", "spreads", "lower_limits", "upper_limits", "clips_outliers",
        "coverage", "half_widths",
    ),
    # Graph inputs and node models
    "recipe": (
        "lr", "weight_decay", "decay", "orthogonal", "anneal", "epochs", "patience", "batch_size",
        "validate_every", "stopping", "normalization", "self_loops", "gain", "scaling", "degrees",
        "counts", "spectral", "bins", "degree_bins", "name", "network", "hidden", "layers", "bias",
        "rectify_inputs", "dropout", "input_dropout", "node_dropout", "labels", "consistency",
        "fanout",
    ),
    "input_state": (
        "directed", "weighted", "is_sparse", "is_signed", "norm_scale", "feature_bins",
        "degree_scale", "degree_bins", "log_degree_scale", "id_index", "edge_fingerprint",
        "embedding", "coherence",
    ),
    "quantile_bins": ("columns", "lows", "highs"),
    "degree_scale": ("center", "spread", "lower", "upper", "density_range"),
    "log_degree_scale": ("center", "is_relative"),
    "constant_predictor": ("estimate",),
    "id_index": ("key", "hashes"),
    "edge_fingerprint": ("key", "endpoints"),
    "label_propagation": ("decay", "max_multiplications"),
    "node_predictor": ("recipe", "weights"),
    "node_state": ("codec", "split_column", "encoder", "inputs", "fallbacks"),
    "node_fallbacks": (
        "unlabelled", "transfer", "labelled_transfer", "label_radius", "is_portable",
        "unsupervised_rows", "sparse", "mean_degree",
    ),
    "mixture": (
        "objective", "member_indices", "weights", "member_inverse_temperatures",
        "inverse_temperature",
    ),
    # Link and embedding models
    "feature_weighting": ("is_sparse", "idf", "norm"),
    "link_state": (
        "encoder", "inputs", "weighting", "degree_spread", "is_bipartite", "candidate_scale",
    ),
    "link_network": ("network", "hidden", "layers", "sketch_width", "batch_size", "weights"),
    "link_heuristic": ("name",),
    "embedding_state": ("encoder", "inputs", "weighting", "is_strict"),
    "contrastive_encoder": ("layers", "weights", "center"),
    "embedding_table": ("id_index", "vectors"),
    # Whole-graph and text models
    "graph_state": ("codec", "encoder", "scales", "standardizers", "columns"),
    "collection_encoder": ("nodes", "edges", "descriptors", "graphs", "molecule_widths"),
    "collection_scales": ("mean_node_count", "is_directed", "mean_weight", "gain"),
    "collection_standardizer": ("mean", "std", "summed_columns"),
    "graph_network_predictor": ("recipe_name", "layers", "weights"),
    "text_state": ("codec", "text_column", "words"),
    "vocabulary": ("hashes", "idf", "is_sublinear", "max_length"),
    "word_nodes": ("vocabulary", "degrees", "normalization", "gain"),
    "text_network_predictor": ("word_messages", "layer_weights", "prior_outputs"),
    "linear_text_predictor": ("vocabulary", "weights", "bias"),
}
# fmt: on
