# Velickovic et al.'s graph attention network on Cora. convert.py writes the data.
#   shale train examples/cora/gat.yaml --out runs/cora-gat
data:
  edges: data/edges.txt
  undirected: true
  features: data/features.mtx
  targets: data/labels.txt
  split: data/split.txt
  normalize: l1
model:
  - {type: dropout, p: 0.6}
  - {type: gat, units: 8, heads: 8, dropout: 0.6, activation: elu}
  - {type: dropout, p: 0.6}
  - {type: gat, units: 7, dropout: 0.6}
loss: cross_entropy
optimizer: {type: adam, lr: 0.005, weight_decay: 5.0e-4}
epochs: 200
evaluate: {every: 20}
