image:
  repository: shardfit # Build it from the Dockerfile, and push it where the cluster can pull it.
  tag: "" # The chart's appVersion when empty. May end in @sha256:...
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names of Secrets.

# The job file: `--set-file job=job.yaml`, a block of text, or its keys. Without one, the demo is trained.
job:
# Text files to lay beside the job file, by path, such as the module that `model.kind: my_model:build` names.
files: {}
# Changes to the job, each as `shardfit train --set` takes it: [train.epochs=5].
overrides: []
# What the workers do with the job: train, predict, backtest or tune. The chief prints the result last.
command: train
backtest:
  origins: 3
  every: "" # The time between origins, such as 28d.
  fitOnce: false # Train for the first origin only.
  to: "" # Write the predictions of every origin here.
# A file to write each issued forecast to. Without predictSchedule, the current model's is written after training.
# {run_id} is replaced, and for an issued forecast {origin} too.
predictTo: ""
keepRuns: 0 # After training, keep only this many runs and the one in service. 0 keeps all. Forecasts stay.

workers: 2
gpusPerWorker: 0 # Needs the image's CUDA flavour. A worker that finds fewer fails the Job.
resources: # For each worker. Without limits.memory, the limit is twice the request.
  requests:
    cpu: 500m
    memory: 3Gi # A small job of `auto` peaks near 2Gi, with the pretrained model.
scratch: # Each worker's /tmp, which holds its copy of the blocks (cache.local_mb) and the temporary files of sorting.
  size: 8Gi # At most 10Gi on GKE Autopilot, unless storageClass is set.
  storageClass: "" # When set, a volume of this class in place of the node's disk. It goes with the Job, 10 minutes after the end.

retries: 3 # How often one worker may crash. An interrupted run resumes for as long as it gets further.
deadlineSeconds: 72000 # 20 hours, so that a stuck run is gone before the next night's. 0 for none.
gracePeriodSeconds: 45 # A worker needs up to 30 seconds to save. A spot node may give less, whatever this says.

schedule: "" # A cron line, such as "0 3 * * *". Makes a CronJob in place of the Job.
predictSchedule: "" # A cron line for a second CronJob, which issues the forecast.
predict:
  issue: true # Check the newest data, and keep the forecast in the archive. Without it, only predictTo is written.
  force: false # Accept the rows that were refused as broken, for good.
  # The remaining keys replace the top-level ones of the same names for the workers of predictSchedule.
  workers: 1
  gpusPerWorker: 0
  resources:
    requests:
      cpu: 500m
      memory: 3Gi
  deadlineSeconds: 3600
  # nodeSelector, tolerations and affinity may be set here too. They default to training's, unless only training has GPUs.
  # So may labels, and single keys of image and scratch, such as `image: {tag: 0.1.0}`. They default to training's.
cron: # These settings apply to both CronJobs.
  timeZone: Etc/UTC
  suspend: false
  ifChanged: true # Do not train when the data and the job are those of the last finished run.
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 3

serviceAccount:
  create: true
  name: "" # shardfit-RELEASE when empty.
  annotations: {} # iam.gke.io/gcp-service-account, eks.amazonaws.com/role-arn or azure.workload.identity/client-id.
credentials: # A Google service account's key, for clusters without Workload Identity. For S3 and Azure, see envFrom.
  secretName: ""
  key: key.json
claim: # A PersistentVolumeClaim that every worker mounts at /data, in place of a bucket.
  name: "" # When empty, only the demo gets one, made by the chart.
  accessMode: ReadWriteOnce # ReadWriteOnce keeps the workers on one node; ReadWriteMany lets them spread.
  size: 1Gi # For the demo's claim only.
  storageClass: "" # For the demo's claim only; the cluster's default when empty.

events:
  enabled: true # Lets the workers post Events, which is all that they may do with the API.
networkPolicy:
  enabled: true # TensorFlow's port runs whatever it is sent, so only the workers may reach it.

monitoring:
  port: 9090
  pushgateway: "" # A URL. A finished pod is not scraped, so a run's result is pushed.
  podMonitor: # Needs the Prometheus Operator. Replaces the scrape annotations.
    enabled: false
    interval: 15s
    labels: {}
  podMonitoring: # For GKE's managed Prometheus, which ignores the annotations and a PodMonitor.
    enabled: false
    interval: 30s
    labels: {}
  # The rules and the dashboard cover all releases, so enable them in only one.
  rules: # A PrometheusRule; needs the Prometheus Operator.
    enabled: false
    labels: {}
  dashboard: # A ConfigMap for Grafana's dashboard sidecar.
    enabled: false
    labels:
      grafana_dashboard: "1"

labels: {} # On every object and pod, such as kueue.x-k8s.io/queue-name. With that one, the node's disk is not requested.
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
env: []
envFrom: [] # Such as a Secret of AWS_* or AZURE_* variables: [{secretRef: {name: my-keys}}].
volumes: []
volumeMounts: []

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
