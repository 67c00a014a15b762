"""Metrics as text, shared by the command-line summary and the report."""

_TITLES = {
    "roc_auc": "ROC AUC",
    "micro_f1": "micro-F1",
    "macro_f1": "macro-F1",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "adamic_adar": "Adamic-Adar",
    "majority": "majority class",
    "mean": "the mean",
    "tfidf_linear": "TF-IDF, linear",
}
NO_TEST_LABELS_MESSAGE = "No labels were held out, so nothing can be compared."


def get_metric_title(key: str) -> str:
    """Return the display name of a metric or baseline key of ``metrics.json``."""
    return _TITLES.get(key, key.replace("_at_", "@").replace("_", " "))


def format_quantity(value: float, digits: int = 4) -> str:
    """Format ``value`` with ``digits`` significant digits; below 1e15, large values in full.

    >>> format_quantity(123456.7), format_quantity(0.012345678)
    ('123,457', '0.01235')
    """
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:,.{digits}g}"


def format_metric(key: str, value: float) -> str:
    """Format an error as a quantity, R² as a decimal and any other metric as a percentage."""
    if key == "r2":
        return f"{value:z.3f}"
    return format_quantity(value) if key in ("rmse", "mae") else f"{value:.1%}"


def format_verdict(
    subject: str, key: str, scores: tuple[float, float], margin: float, baseline: str
) -> str:
    """State whether ``subject`` (``graph`` or ``edges``) improved the metric ``key``.

    Args:
        scores: The test score of the model, and that of the baseline without ``subject``.
        margin: The margin of error of their difference.
        baseline: The phrase that follows the baseline's score.

    >>> format_verdict("edges", "rmse", (0.5, 0.75), 0.1, "without")
    'The edges helped: test RMSE is 0.5 with them and 0.75 without.'
    """
    model_score, baseline_score = (format_metric(key, score) for score in scores)
    gain = (scores[0] - scores[1]) * (-1 if key == "rmse" else 1)
    pronoun = "them" if subject == "edges" else "it"
    title = get_metric_title(key)
    figures = f"test {title} is {model_score} with {pronoun} and {baseline_score} {baseline}"
    if abs(gain) <= margin:
        return f"The {subject} made no clear difference: {figures}, which is within chance."
    return f"The {subject} {'helped' if gain > 0 else 'did not help'}: {figures}."
