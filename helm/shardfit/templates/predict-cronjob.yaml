{{- /* The same CronJob with the values of `predict`. It shares no Job with training, so neither waits for the other. */ -}}
{{- if .Values.predictSchedule }}
{{- if eq .Values.command "predict" }}
  {{- fail "With command: predict, set schedule; predictSchedule is for forecasts beside training." }}
{{- end }}
{{- $values := merge (dict "command" "predict" "schedule" .Values.predictSchedule) (deepCopy .Values) }}
{{- if and .Values.gpusPerWorker (not .Values.predict.gpusPerWorker) }}
  {{- range $key, $none := dict "nodeSelector" dict "tolerations" list "affinity" dict }}{{ $_ := set $values $key $none }}{{ end }}
{{- end }}
{{- /* The job's own distribution.gpus is meant for training. */}}
{{- if contains "gpus" (toJson (list .Values.job .Values.overrides)) }}
  {{- $_ := set $values "overrides" (append .Values.overrides (printf "distribution.gpus=%d" (int .Values.predict.gpusPerWorker))) }}
{{- end }}
{{- range $key, $value := omit .Values.predict "issue" "force" "image" "scratch" }}{{ $_ := set $values $key $value }}{{ end }}
{{- range $section, $changes := pick .Values.predict "image" "scratch" }}
  {{- range $key, $value := $changes }}{{ $_ := set (get $values $section) $key $value }}{{ end }}
{{- end }}
{{ include "shardfit.cronJob" (dict "name" (include "shardfit.predictName" .) "Values" $values "Release" .Release "Chart" .Chart) }}
{{- end }}
