# The job that made graph.safetensors.
dtype: float64
data: {edges: edges.txt, first_node: 1, undirected: true, features: nodes.csv, targets: labels.txt, split: split.txt, normalize: l1}
model:
  - {type: gcn, units: 3, activation: relu}
  - {type: gat, units: 2, heads: 2}
  - {type: sage, units: 2}
loss: cross_entropy
epochs: 3
