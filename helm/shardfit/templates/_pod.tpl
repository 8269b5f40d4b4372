{{/*
A worker's pod. The job file and `files` travel in its annotations, not in a ConfigMap: an upgrade then cannot
change them under a scheduled run whose pod is yet to be replaced.
*/}}
{{- define "shardfit.pod" -}}
{{- $files := include "shardfit.files" . | fromJson -}}
{{- $paths := keys $files | sortAlpha -}}
{{- $claim := include "shardfit.claim" . -}}
{{- $annotations := dict -}}
{{- $predicts := eq .Values.command "predict" -}}
{{- range $index, $path := $paths -}}
  {{- $_ := set $annotations (printf "shardfit/file-%d" $index) (get $files $path) -}}
{{- end -}}
{{- if not (or .Values.monitoring.podMonitor.enabled $predicts) -}}
  {{- $_ := set $annotations "prometheus.io/scrape" "true" -}}
  {{- $_ := set $annotations "prometheus.io/port" (int .Values.monitoring.port | toString) -}}
{{- end -}}
metadata:
  labels:
    {{- include "shardfit.labels" . | nindent 4 }}
    {{- $azure := "azure.workload.identity/" }}
    {{- if and (hasKey .Values.serviceAccount.annotations (print $azure "client-id")) (not (hasKey .Values.labels (print $azure "use"))) }}
    {{ $azure }}use: "true" # Without it, AKS ignores the service account's identity.
    {{- end }}
  {{- with mergeOverwrite $annotations .Values.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  restartPolicy: Never
  subdomain: {{ include "shardfit.name" . }}
  serviceAccountName: {{ include "shardfit.serviceAccount" . | quote }}
  automountServiceAccountToken: {{ .Values.events.enabled }}
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ int .Values.gracePeriodSeconds }}
  securityContext:
    {{- toYaml .Values.podSecurityContext | nindent 4 }}
  {{- with .Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "priorityClassName" }}
  {{- if $value }}
  {{- dict $key $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- with include "shardfit.affinity" . }}
  affinity:
    {{- . | nindent 4 }}
  {{- end }}
  containers:
    - name: worker
      image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      {{- if $predicts }}
      command: [shardfit]
      {{- else }}
      # With the start of the Job's uid in the run id, a replaced pod resumes and a reinstall trains anew.
      command:
        - /bin/sh
        - -c
        - exec shardfit "$@" --run-id "${SHARDFIT_JOB_NAME}-${SHARDFIT_JOB_UID%%-*}"
        - shardfit
      {{- end }}
      args:
        {{- include "shardfit.args" . | nindent 8 }}
      env:
        {{- include "shardfit.env" . | nindent 8 }}
      {{- with .Values.envFrom }}
      envFrom:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      ports:
        - name: workers
          containerPort: 2222
        {{- if not $predicts }}
        - name: metrics
          containerPort: {{ int .Values.monitoring.port }}
        {{- end }}
      resources:
        {{- include "shardfit.resources" . | nindent 8 }}
      securityContext:
        {{- toYaml .Values.securityContext | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - name: scratch
          mountPath: /tmp
        {{- if $files }}
        - name: job
          mountPath: /etc/shardfit
          readOnly: true
        {{- end }}
        {{- if $claim }}
        - name: data
          mountPath: /data
        {{- end }}
        {{- if .Values.credentials.secretName }}
        - name: credentials
          mountPath: /var/run/secrets/google
          readOnly: true
        {{- end }}
        {{- if .Values.gpusPerWorker }}
        - name: shm
          mountPath: /dev/shm
        {{- end }}
        {{- with .Values.volumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: scratch
      {{- if .Values.scratch.storageClass }}
      ephemeral:
        volumeClaimTemplate:
          spec:
            accessModes: [ReadWriteOnce]
            storageClassName: {{ quote .Values.scratch.storageClass }}
            resources:
              requests:
                storage: {{ quote .Values.scratch.size }}
      {{- else }}
      emptyDir:
        sizeLimit: {{ quote .Values.scratch.size }}
      {{- end }}
    {{- if $files }}
    - name: job
      downwardAPI:
        items:
          {{- range $index, $path := $paths }}
          - path: {{ quote $path }}
            fieldRef:
              fieldPath: metadata.annotations['shardfit/file-{{ $index }}']
          {{- end }}
    {{- end }}
    {{- if $claim }}
    - name: data
      persistentVolumeClaim:
        claimName: {{ quote $claim }}
    {{- end }}
    {{- with .Values.credentials.secretName }}
    - name: credentials
      secret:
        secretName: {{ quote . }}
        defaultMode: 288 # 0440
        items:
          - key: {{ quote $.Values.credentials.key }}
            path: key.json
    {{- end }}
    {{- if .Values.gpusPerWorker }}
    - name: shm # For NCCL.
      emptyDir:
        medium: Memory
    {{- end }}
    {{- with .Values.volumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end -}}

{{- define "shardfit.env" -}}
- name: SHARDFIT_JOB_NAME
  valueFrom:
    fieldRef:
      fieldPath: metadata.labels['batch.kubernetes.io/job-name']
- name: SHARDFIT_JOB_UID
  valueFrom:
    fieldRef:
      fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
- name: SHARDFIT_WORKER_INDEX
  valueFrom:
    fieldRef:
      fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
- name: TF_CONFIG
  value: {{ include "shardfit.tfConfig" . | squote }}
- name: SHARDFIT_TERMINATION_LOG
  value: /dev/termination-log
{{- if .Values.events.enabled }}
- name: SHARDFIT_NAMESPACE # Where Events are posted.
  valueFrom:
    fieldRef:
      fieldPath: metadata.namespace
{{- end }}
{{- if .Values.credentials.secretName }}
- name: GOOGLE_APPLICATION_CREDENTIALS
  value: /var/run/secrets/google/key.json
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/*
The user's resources, with the GPUs, the scratch space and a limit on memory added. Kueue admits nothing that requests
a resource which its queue does not list, and most queues do not list the disk.
*/}}
{{- define "shardfit.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) -}}
{{- with dig "requests" "memory" "" $resources | toString -}}
  {{- $twice := print (regexFind "^[0-9.]+" . | mulf 2 | toJson) (regexReplaceAll "^[0-9.]+" . "") -}}
  {{- $resources = merge $resources (dict "limits" (dict "memory" $twice)) -}}
{{- end -}}
{{- if not (or .Values.scratch.storageClass (hasKey .Values.labels "kueue.x-k8s.io/queue-name")) -}}
  {{- $resources = merge $resources (dict "requests" (dict "ephemeral-storage" .Values.scratch.size)) -}}
{{- end -}}
{{- with .Values.gpusPerWorker -}}
  {{- $resources = mergeOverwrite $resources (dict "limits" (dict "nvidia.com/gpu" (int .))) -}}
{{- end -}}
{{- toYaml $resources -}}
{{- end -}}

{{/* The user's affinity. Workers that share a ReadWriteOnce claim must also share a node. */}}
{{- define "shardfit.affinity" -}}
{{- $affinity := deepCopy .Values.affinity -}}
{{- if and (include "shardfit.claim" .) (eq .Values.claim.accessMode "ReadWriteOnce") -}}
  {{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
  {{- $workers := dict "matchLabels" (include "shardfit.selector" . | fromYaml) -}}
  {{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $workers -}}
  {{- $terms := append (dig "podAffinity" $required list $affinity) $term -}}
  {{- $affinity = mergeOverwrite $affinity (dict "podAffinity" (dict $required $terms)) -}}
{{- end -}}
{{- with $affinity }}{{ toYaml . }}{{ end -}}
{{- end -}}
