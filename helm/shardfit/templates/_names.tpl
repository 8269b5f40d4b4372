{{/*
What the release's objects are called. A Service's name has no dots. 44 characters leave room, within the 63
of a host name, for a Job's suffix and a worker's index.
*/}}
{{- define "shardfit.name" -}}
{{- $name := eq .Release.Name "shardfit" | ternary "shardfit" (print "shardfit-" .Release.Name) -}}
{{- if or (gt (len $name) 44) (contains "." $name) -}}
{{- $name | replace "." "-" | trunc 35 | trimAll "-" }}-{{ sha256sum .Release.Name | trunc 8 }}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end -}}

{{/* The name of predictSchedule's CronJob. At most 50 characters, it too leaves room for a suffix and an index. */}}
{{- define "shardfit.predictName" -}}
{{- $name := include "shardfit.name" . -}}
{{- if gt (len $name) 42 -}}
{{- $name | trunc 33 | trimAll "-" }}-{{ sha256sum .Release.Name | trunc 8 }}-predict
{{- else -}}
{{- $name }}-predict
{{- end -}}
{{- end -}}

{{/* The Job's name. It ends in a hash of the spec, since Kubernetes does not let a Job's template change. */}}
{{- define "shardfit.jobName" -}}
{{- include "shardfit.name" . }}-{{ include "shardfit.jobSpec" . | sha256sum | trunc 8 }}
{{- end -}}

{{- define "shardfit.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "shardfit.name" .) -}}
{{- end -}}

{{/* The claim to mount at /data, if any. */}}
{{- define "shardfit.claim" -}}
{{- .Values.claim.name | default (empty .Values.job | ternary (include "shardfit.name" .) "") -}}
{{- end -}}

{{- define "shardfit.selector" -}}
app.kubernetes.io/name: shardfit
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{- define "shardfit.labels" -}}
{{- merge (include "shardfit.selector" . | fromYaml) .Values.labels | toYaml -}}
{{- end -}}

{{/* The metadata of one of the release's objects, from (list $ FURTHER-LABELS). */}}
{{- define "shardfit.metadata" -}}
{{- $root := first . -}}
name: {{ include "shardfit.name" $root }}
labels:
  {{- merge (include "shardfit.labels" $root | fromYaml) (last .) | toYaml | nindent 2 }}
{{- end -}}
