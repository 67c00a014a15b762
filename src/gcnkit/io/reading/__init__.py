"""Files and Python objects to `GraphData`.

`formats` selects a reader, `layouts` recognizes how a table holds its edges, and `assembly` joins
edges, nodes and features on their ids.
"""
