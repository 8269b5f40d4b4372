# A pretrained forecaster, fine-tuned: eight weeks of sales for 11 brands in 83 stores, given the planned prices and
# promotions. With --set train.epochs=0 it is used as it is.
# Data: Dominick's orange juice (A. L. Montgomery 1997, Marketing Science 16(4)), from P. Rossi's bayesm. GPL 2 or later.
name: juice
data:
  files: data/orange_juice/sales.csv
columns:
  series: [store, brand]
  time: week
  target: units
  features: units
  known_future: [price, deal, feature]
  minimum: {units: 0}
window: {length: 128, min_length: 1, horizon: 8}  # Most series lack some weeks.
split: {validation: 1992-05-21, test: 1992-08-13}
model: {kind: pretrained, quantiles: [0.1, 0.5, 0.9]}
train: {epochs: 2, steps_per_epoch: 50, learning_rate: 0.0005}  # Few, large steps for a CPU; a GPU can afford the defaults.
output: output/juice
