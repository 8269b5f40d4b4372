{{/* The spec of the Job, and of the CronJob's Jobs. */}}
{{- define "shardfit.jobSpec" -}}
{{- include "shardfit.checkColumns" . -}}
completionMode: Indexed
completions: {{ int .Values.workers }}
parallelism: {{ int .Values.workers }}
{{- /* Counted per worker. Otherwise the pause before a new pod would double with each worker that lost the same peer. */}}
backoffLimitPerIndex: {{ int .Values.retries }}
maxFailedIndexes: 0
{{- with .Values.deadlineSeconds }}
activeDeadlineSeconds: {{ int . }}
{{- end }}
{{- if .Values.scratch.storageClass }}
{{- /* A pod's volume goes only with the pod. This leaves time for the logs to be collected and a failure to be scraped. */}}
ttlSecondsAfterFinished: 600
{{- end }}
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions:
        - type: DisruptionTarget
          status: "True"
    - action: FailJob # The job file or the data is wrong, or the run gets no further.
      onExitCodes:
        containerName: worker
        operator: In
        values: [2]
    {{- /* A run counts its own attempts. A forecast has no folder to count them in, so the Job does. */}}
    {{- if ne .Values.command "predict" }}
    - action: Ignore # Interrupted, or a peer was lost.
      onExitCodes:
        containerName: worker
        operator: In
        values: [75, 143]
    {{- end }}
template:
  {{- include "shardfit.pod" . | nindent 2 }}
{{- end -}}

{{/* A CronJob. It takes a dict of Values, Release, Chart and name. */}}
{{- define "shardfit.cronJob" -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ .name }}
  labels:
    {{- include "shardfit.labels" . | nindent 4 }}
spec:
  schedule: {{ quote .Values.schedule }}
  timeZone: {{ quote .Values.cron.timeZone }}
  suspend: {{ .Values.cron.suspend }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: {{ int .Values.cron.successfulJobsHistoryLimit }}
  failedJobsHistoryLimit: {{ int .Values.cron.failedJobsHistoryLimit }}
  jobTemplate:
    metadata:
      labels:
        {{- include "shardfit.labels" . | nindent 8 }}
    spec:
      {{- include "shardfit.jobSpec" . | nindent 6 }}
{{- end -}}
