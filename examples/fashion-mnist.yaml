# Tells ten kinds of clothing apart, from Debian's package dataset-fashion-mnist.
#   mpirun -np 2 shale train examples/fashion-mnist.yaml
data:
  train:
    features: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    targets: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
  test:
    features: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    targets: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
  classes: [T-shirt, trouser, pullover, dress, coat, sandal, shirt, sneaker, bag, ankle boot]
  normalize: max
model:
  - {type: dense, units: 256, activation: relu}
  - {type: dense, units: 128, activation: relu}
  - {type: dense, units: 10}
loss: cross_entropy
optimizer: {type: adam, lr: 0.001}
schedule: {type: cosine}
epochs: 10
batch: 128
