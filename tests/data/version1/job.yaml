# With the files beside it, a run of format version 1, which every release must open. Never make them again.
seed: 3
dtype: float64
data:
  train: &table {table: table.csv, target: kind, id: tag}
  valid: *table
  normalize: standard
model:
  - {type: dense, units: 5, activation: tanh, name: first}
  - {type: batch_norm, name: norm}
  - {type: dropout, p: 0.2}
  - {type: expr, expr: a + b / 2, inputs: ['2', first]}
  - {type: dense, units: 3, name: last}
loss: cross_entropy
optimizer: {type: adamw, lr: 0.05}
schedule: {type: cosine}
clip_norm: 1
epochs: 4
batch: 6
evaluate: {keep: best}
