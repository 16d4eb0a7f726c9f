# Blocks, fields, sequences and a series. The checkpoint is from the end of the second epoch.
dtype: float64
inputs: {input: {field: channels_first}}
data:
  train: {series: runs.npy}
  valid: {fraction: 0.34}
  history: 2
  rollout: 2
  normalize: standard
  normalize_targets: standard
model:
  - {type: conv, channels: 4, kernel: 3, padding: same, padding_mode: circular, name: lift}
  - type: block
    times: 2
    shared: true
    layers:
      - {type: group_norm, groups: 2, activation: gelu}
      - {type: spectral, channels: 4, modes: 2, name: waves}
      - {type: attention, heads: 2, name: mixed}
      - {type: add, inputs: [input, waves, mixed]}
  - {type: batch_norm}
  - {type: lstm, units: 2, bidirectional: true}
  - {type: gru, units: 3}
  - {type: dropout, p: 0.1}
  - {type: dense, units: 2}
loss: mse
optimizer: {type: adam, lr: 0.01}
schedule: {type: plateau, patience: 1}
batch: 3
epochs: 4
