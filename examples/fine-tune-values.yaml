# Fine-tunes Chronos-2 each night on eight GPUs, going on from last night's adapters. It has not run on a GPU.
#   helm install sales helm/shardfit -f examples/fine-tune-values.yaml --set image.repository=YOUR-IMAGE
schedule: "0 2 * * *"
image:
  tag: 0.1.0-cuda
workers: 8
gpusPerWorker: 1
resources:
  requests: {cpu: 3, memory: 8Gi}  # model.adapt: all needs 16Gi.
nodeSelector:
  cloud.google.com/gke-accelerator: nvidia-l4
predictTo: gs://my-bucket/forecasts/sales/{run_id}.parquet

job: |
  name: sales
  data:
    files: gs://my-bucket/sales/*.csv
  columns:
    series: [store, item]
    time: date
    target: units
    features: units
    known_future: [price, promotion]
    minimum: {units: 0}
  window: {length: 512, min_length: 1, horizon: 28}
  split: {validation: 56d, test: 56d, max_examples: 20000}
  model:
    kind: pretrained
    source: amazon/chronos-2  # Without a way to huggingface.co, a folder such as gs://my-bucket/chronos-2.
    adapt: lora
    quantiles: [0.1, 0.9]
  train:
    batch_size: 512
    epochs: 10
    steps_per_epoch: 200
    checkpoint_steps: 100
    precision: mixed_bfloat16
    warm_start: true
  output: gs://my-bucket/models/sales
