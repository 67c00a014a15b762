"""Zachary's karate club in plain PyTorch: four labels, no features, and a 2-D embedding.

Usage: python examples/karate.py [IMAGE_PATH]. Needs matplotlib.
"""

import sys

import networkx as nx
import torch
from matplotlib.figure import Figure

import gcnkit
from gcnkit.nn import GCNConv

image_path = sys.argv[1] if len(sys.argv) > 1 else "karate.png"
graph = gcnkit.datasets.karate()
pairs = graph.adjacency.tocoo()
edge_index = torch.stack([torch.tensor(pairs.row), torch.tensor(pairs.col)])
labels = torch.tensor(graph.nodes["label"].to_list())
train_mask = torch.tensor((graph.nodes["split"] == "train").to_list())


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = torch.nn.ModuleList([GCNConv(34, 4), GCNConv(4, 4), GCNConv(4, 2)])
        self.head = torch.nn.Linear(2, 4)

    def forward(self, edge_index):
        h = self.convs[0](None, edge_index)  # No features: it learns a vector for each node.
        for conv in self.convs[1:]:
            h = conv(h.tanh(), edge_index)
        return self.head(h), h


torch.manual_seed(0)
model = Network()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(200):
    optimizer.zero_grad()
    scores, _ = model(edge_index)
    torch.nn.functional.cross_entropy(scores[train_mask], labels[train_mask]).backward()
    optimizer.step()

with torch.no_grad():
    scores, embedding = model(edge_index)
is_correct = scores.argmax(1) == labels
print(f"Labelled members: {is_correct[train_mask].sum()} of {train_mask.sum()} correct")
print(f"Other members: {is_correct[~train_mask].sum()} of {(~train_mask).sum()} correct")

club = nx.Graph(edge_index.T.tolist())
order = train_mask.argsort(stable=True)  # The labelled members are drawn on top.
figure = Figure(figsize=(11, 5.5), layout="constrained")
figure.suptitle("Color is the true community. The four outlined members were labelled.")
views = {"The club": nx.spring_layout(club, seed=0), "Its learned embedding": embedding.numpy()}
for axes, (title, positions) in zip(figure.subplots(1, 2), views.items(), strict=True):
    nx.draw_networkx(
        club,
        {member: positions[member] for member in club},
        ax=axes,
        nodelist=order.tolist(),
        node_color=[f"C{label}" for label in labels[order]],
        edgecolors=["black" if is_labelled else "white" for is_labelled in train_mask[order]],
        linewidths=1.5,
        edge_color="0.85",
        font_size=8,
        font_color="white",
    )
    axes.set_title(title)
figure.savefig(image_path)
print(f"Wrote {image_path}")
