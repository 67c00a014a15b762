"""Node embeddings, learned without labels."""
