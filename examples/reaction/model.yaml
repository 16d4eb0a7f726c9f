# The layers of the nn.Sequential in train.py: (temperature, fuel) to the rate at which the fuel burns.
model:
  - {type: dense, units: 16}
  - {type: tanh}
  - {type: dense, units: 1}
