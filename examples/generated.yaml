# Needs no files: each rank makes its share of the samples, which are noisy copies of ten centres.
#   mpirun -np 2 shale train examples/generated.yaml
data: {generate: table, size: 20000, features: 64, classes: 10}
model:
  - {type: dense, units: 128, activation: relu}
  - {type: dropout, p: 0.2}
  - {type: dense, units: 10}
loss: cross_entropy
optimizer: {type: adam, lr: 0.001}
schedule: {type: cosine}
epochs: 5
batch: 128
evaluate: {keep: best}
