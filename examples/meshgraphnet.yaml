# MeshGraphNet (Pfaff et al., 2021): encode, 15 steps of message passing, and decode. It needs no download:
#   mpirun -np 2 shale train examples/meshgraphnet.yaml --out runs/meshgraphnet
data: {generate: mesh, size: 1000, features: 1, snapshots: 16}
model:
  - {type: block, name: nodes, inputs: [input], recompute: true, layers: &mlp [
      {type: dense, units: 128, activation: relu}, {type: dense, units: 128, activation: relu},
      {type: dense, units: 128}, {type: layer_norm}]}
  - {type: block, name: edges, inputs: [edge_input], recompute: true, layers: *mlp}
  - type: block
    name: processor
    times: 15
    recompute: true
    inputs: [nodes, edges]
    outputs: [new_nodes, new_edges]
    layers:
      - {type: gather, name: senders, end: source, inputs: [nodes]}
      - {type: gather, name: receivers, end: target, inputs: [nodes]}
      - {type: concat, inputs: [edges, senders, receivers]}
      - {type: block, name: message, layers: *mlp}
      - {type: scatter, name: inflow, reduce: sum}
      - {type: concat, inputs: [nodes, inflow]}
      - {type: block, name: update, layers: *mlp}
      - {type: add, name: new_nodes, inputs: [nodes, update]}
      - {type: add, name: new_edges, inputs: [edges, message]}
  - {type: dense, units: 128, activation: relu}
  - {type: dense, units: 128, activation: relu}
  - {type: dense, units: 1}
loss: mse
optimizer: {type: adam, lr: 0.0003}
schedule: {type: cosine, warmup: 16}
clip_norm: 1
epochs: 10
