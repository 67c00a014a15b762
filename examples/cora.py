"""Cora in plain PyTorch, on an adjacency normalized beforehand, with 70% of nodes for training.

Usage: python examples/cora.py [DIRECTORY]
Without a directory of ind.cora.* files, they are downloaded.
"""

import sys

import torch
from torch.nn import functional

import gcnkit
from gcnkit.nn import GCNConv, normalize_adjacency

graph = gcnkit.datasets.planetoid("cora", sys.argv[1] if len(sys.argv) > 1 else None)
adjacency = normalize_adjacency(graph.adjacency.T)  # The layer reads [target, source].
x = torch.tensor(graph.features.toarray()).to_sparse()
labels = torch.tensor(graph.nodes["label"].to_list())


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GCNConv(1433, 16), GCNConv(16, 7)

    def forward(self, x, adjacency):
        h = self.first(x, adjacency).relu()
        return self.second(functional.dropout(h, 0.5, self.training), adjacency)


torch.manual_seed(0)
train, test = torch.randperm(graph.num_nodes).tensor_split([round(0.7 * graph.num_nodes)])
model = Network()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
for epoch in range(1, 201):
    optimizer.zero_grad()
    loss = functional.cross_entropy(model(x, adjacency)[train], labels[train])
    loss.backward()
    optimizer.step()
    if epoch == 1 or epoch % 50 == 0:
        print(f"Epoch {epoch}: loss {loss.item():.3f}")

model.eval()
with torch.no_grad():
    is_correct = model(x, adjacency).argmax(1) == labels
print(f"Accuracy on {len(test)} held-out papers: {is_correct[test].float().mean():.1%}")
