dtype: float64
data: {generate: mesh, size: 8, features: 1, snapshots: 6}
model: [{type: gcn, units: 1}]
loss: mse
epochs: 2
