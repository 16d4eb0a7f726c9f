# A surrogate for two drifting tracers, from the files that make_runs.py writes.
inputs: {input: {field: channels_first}}
data:
  train:
    series: {file: data/run_*.nc, variables: [temperature, salinity]}
    runs: files
  test: {fraction: 0.2, rollout: 20}
  rollout: 3
  normalize: standard
  normalize_targets: standard
model:
  - {type: conv, channels: 16, kernel: 3, padding: same, padding_mode: circular, activation: gelu}
  - {type: conv, channels: 2, kernel: 3, padding: same, padding_mode: circular, name: change}
  - {type: add, inputs: [input, change]}
loss: mse
optimizer: {type: adam, lr: 0.01}
schedule: cosine
batch: 8
epochs: 10
