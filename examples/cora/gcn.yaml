# Kipf and Welling's graph convolutional network on Cora. convert.py writes the data.
#   shale train examples/cora/gcn.yaml --out runs/cora-gcn
data:
  edges: data/edges.txt
  undirected: true
  features: data/features.mtx
  targets: data/labels.txt
  split: data/split.txt
  normalize: l1
model:
  - {type: dropout, p: 0.5}
  - {type: gcn, units: 16, activation: relu}
  - {type: dropout, p: 0.5}
  - {type: gcn, units: 7}
loss: cross_entropy
optimizer: {type: adam, lr: 0.01, weight_decay: 5.0e-4}
epochs: 200
evaluate: {every: 20}
