# A Fourier neural operator for Burgers' equation. It trains on 64 cells, and is tested on 256.
#   python3 examples/fno/make_states.py && mpirun -np 2 shale train examples/fno/job.yaml
inputs: {input: {field: scalar}}
data:
  train: {features: "coarse.npz:before", targets: "coarse.npz:after"}
  test: {features: "fine.npz:before", targets: "fine.npz:after"}
model:
  - {type: dense, units: 16}
  - type: block
    times: 3
    layers:
      - {type: spectral, channels: 16, modes: 12, name: waves}
      - {type: dense, units: 16, inputs: [input], name: local}
      - {type: expr, expr: gelu(a + b), inputs: [waves, local]}
  - {type: dense, units: 1}
loss: mse
optimizer: {type: adam, lr: 0.005}
schedule: cosine
batch: 16
epochs: 20
