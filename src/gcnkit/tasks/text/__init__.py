"""Document classification with a network on the graph of documents and words."""
