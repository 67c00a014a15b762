"""Link prediction: scoring node pairs, and recommending new links."""
