# Radiative heating in columns of air of different heights, by a bidirectional LSTM.
#   python3 examples/columns/make_columns.py && mpirun -np 2 shale train examples/columns/job.yaml
inputs: {input: {field: channels_last}}
data:
  train: {features: "columns.npz:air", targets: "columns.npz:heating", lengths: "columns.npz:lengths"}
  test: {fraction: 0.1}
  normalize: standard
  normalize_targets: standard
model:
  - {type: lstm, units: 32, bidirectional: true}
  - {type: dense, units: 1}
loss: mse
optimizer: {type: adam, lr: 0.01}
schedule: cosine
batch: 32
epochs: 10
