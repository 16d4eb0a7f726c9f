# An edge network that learns one time step of advection and diffusion from generated snapshots of a 3-D mesh.
# Each edge's features are the displacement of its source. It needs no download:
#   mpirun -np 2 shale train examples/mesh.yaml --out runs/mesh
data: {generate: mesh, size: 1728, features: 1, snapshots: 32}
model:
  - {type: gather, end: source, inputs: [input], name: source}
  - {type: gather, end: target, inputs: [input], name: target}
  - {type: expr, expr: a - b, inputs: [source, target], name: difference}
  - {type: concat, inputs: [difference, edge_input]}
  - {type: dense, units: 16, activation: silu}
  - {type: dense, units: 8, name: flux}
  - {type: scatter, reduce: sum, name: inflow}
  - {type: concat, inputs: [input, inflow]}
  - {type: dense, units: 16, activation: silu}
  - {type: dense, units: 1, name: change}
  - {type: add, inputs: [input, change]}
loss: mse
optimizer: {type: adam, lr: 0.01}
schedule: {type: cosine}
epochs: 15
