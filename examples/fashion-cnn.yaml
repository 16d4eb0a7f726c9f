# A convolutional network for the clothing of fashion-mnist.yaml. Each image is a field of one channel on 28 x 28 cells.
#   mpirun -np 2 shale train examples/fashion-cnn.yaml
inputs: {input: {field: scalar}}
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
  - {type: conv, channels: 16, kernel: 3, padding: same}
  - {type: batch_norm, activation: relu}
  - {type: max_pool, kernel: 2}
  - {type: conv, channels: 32, kernel: 3, padding: same}
  - {type: batch_norm, activation: relu}
  - {type: max_pool, kernel: 2}
  - {type: flatten}
  - {type: dense, units: 128, activation: relu}
  - {type: dense, units: 10}
loss: cross_entropy
optimizer: {type: adam, lr: 0.002}
schedule: {type: cosine}
epochs: 5
batch: 128
