# A physics-informed network for (u_xx + u_yy) / pi^2 = source on the unit square, with u = 0 on its edge.
#   python3 examples/poisson/make_points.py && shale train examples/poisson/job.yaml
# The test's RMSE is that of u against the exact solution, whose own root mean square is 0.5.
data:
  train: {table: train.csv, target: {u: u, equation: source}, weights: {u: known}}
  test: {table: test.csv, weights: {u: known}}
  normalize: standard
model:
  - {type: dense, units: 32, activation: tanh}
  - {type: dense, units: 32, activation: tanh}
  - {type: dense, units: 32, activation: tanh}
  - {type: dense, units: 1, name: u}
  - {type: derivative, inputs: [u, input], feature: 0, order: 2, name: u_xx}
  - {type: derivative, inputs: [u, input], feature: 1, order: 2, name: u_yy}
  - {type: expr, inputs: [u_xx, u_yy], expr: (a + b) / 9.869604401089358, name: equation}
outputs: [u, equation]
loss: mse
optimizer: {type: adam, lr: 0.005}
schedule: cosine
batch: 128
epochs: 400
