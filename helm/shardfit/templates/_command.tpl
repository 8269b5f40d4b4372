{{/* The files to mount in /etc/shardfit, as a JSON object from path to text. */}}
{{- define "shardfit.files" -}}
{{- $files := deepCopy .Values.files -}}
{{- if hasKey $files "job.yaml" -}}
  {{- fail "files cannot hold job.yaml; give it as the value `job`." -}}
{{- end -}}
{{- with .Values.job -}}
  {{- $_ := set $files "job.yaml" (kindIs "string" . | ternary . (print (toYaml .) "\n")) -}}
{{- end -}}
{{- $bytes := 0 -}}
{{- range $files }}{{ $bytes = add $bytes (len .) }}{{ end -}}
{{- if gt $bytes 200000 -}}
  {{- fail (printf "job and files hold %d bytes, and the limit is 200000; put large files in the image or on a volume." $bytes) -}}
{{- end -}}
{{- toJson $files -}}
{{- end -}}

{{/* The arguments of `shardfit` as a YAML list, without the run id, which the pod's command adds. */}}
{{- define "shardfit.args" -}}
{{- $command := .Values.command | default "train" -}}
{{- $args := list "demo" "/data/demo" "--verify" -}}
{{- if .Values.job -}}
  {{- $args = list $command "/etc/shardfit/job.yaml" -}}
{{- else if or .Values.schedule .Values.predictSchedule .Values.predictTo (ne $command "train") -}}
  {{- fail "schedule, predictSchedule, predictTo, predict, backtest and tune need a job; add --set-file job=job.yaml." -}}
{{- end -}}
{{- if ne $command "predict" }}{{ $args = append $args (printf "--metrics-port=%d" (int .Values.monitoring.port)) }}{{ end -}}
{{- if eq $command "predict" -}}
  {{- if .Values.predict.issue -}}
    {{- $args = append $args "--issue" -}}
    {{- if .Values.predict.force }}{{ $args = append $args "--force" }}{{ end -}}
    {{- with .Values.monitoring.pushgateway }}{{ $args = append $args (print "--pushgateway=" .) }}{{ end -}}
  {{- else if or (not .Values.predictTo) (contains "{run_id}" .Values.predictTo) (contains "{origin}" .Values.predictTo) -}}
    {{- fail "Without predict.issue, the predictions need a file: set predictTo, without {run_id} or {origin}." -}}
  {{- end -}}
  {{- with .Values.predictTo }}{{ $args = append $args (print "--to=" .) }}{{ end -}}
{{- else if eq $command "train" -}}
  {{- with .Values.keepRuns }}{{ $args = append $args (printf "--keep-runs=%d" (int .)) }}{{ end -}}
  {{- if .Values.job }}{{ $args = append $args "--brief" }}{{ end -}}
  {{- if and .Values.schedule .Values.cron.ifChanged }}{{ $args = append $args "--if-changed" }}{{ end -}}
  {{- with .Values.monitoring.pushgateway }}{{ $args = append $args (print "--pushgateway=" .) }}{{ end -}}
  {{- if and .Values.predictTo (not .Values.predictSchedule) }}{{ $args = append $args (print "--predict-to=" .Values.predictTo) }}{{ end -}}
{{- else if and .Values.predictTo (not .Values.predictSchedule) -}}
  {{- fail (printf "predictTo needs a published model, and %s makes none; remove it. A backtest writes to backtest.to." $command) -}}
{{- else if eq $command "backtest" -}}
  {{- $args = append $args (printf "--origins=%d" (int .Values.backtest.origins)) -}}
  {{- with .Values.backtest.every }}{{ $args = append $args (print "--every=" (kindIs "string" . | ternary . (int .))) }}{{ end -}}
  {{- if .Values.backtest.fitOnce }}{{ $args = append $args "--fit-once" }}{{ end -}}
  {{- with .Values.backtest.to }}{{ $args = append $args (print "--to=" .) }}{{ end -}}
{{- end -}}
{{- with .Values.gpusPerWorker }}{{ $args = append $args (printf "--set=distribution.gpus=%d" (int .)) }}{{ end -}}
{{- range .Values.overrides }}{{ $args = append $args (print "--set=" .) }}{{ end -}}
{{- /* Kubernetes would expand $(NAME), and reads $$ as $. */ -}}
{{- $escaped := list -}}
{{- range $args }}{{ $escaped = append $escaped (replace "$" "$$" .) }}{{ end -}}
{{- toYaml $escaped -}}
{{- end -}}

{{/* TF_CONFIG, whose variables Kubernetes fills in. The host names hold the Job's name, so two runs never meet. */}}
{{- define "shardfit.tfConfig" -}}
{{- $hosts := list -}}
{{- range until (int .Values.workers) -}}
  {{- $hosts = append $hosts (printf "$(SHARDFIT_JOB_NAME)-%d.%s:2222" . (include "shardfit.name" $)) -}}
{{- end -}}
{"cluster": {"worker": {{ toJson $hosts }}}, "task": {"type": "worker", "index": $(SHARDFIT_WORKER_INDEX)}}
{{- end -}}

{{/* Refuses a column name that Helm has read as a boolean, as it does an unquoted y, n, no, on or off. */}}
{{- define "shardfit.checkColumns" -}}
{{- if and (kindIs "map" .Values.job) (kindIs "map" (get (.Values.job | default dict) "columns")) -}}
  {{- range $key, $names := .Values.job.columns -}}
    {{- range (kindIs "slice" $names | ternary $names (list $names)) -}}
      {{- if kindIs "bool" . -}}
        {{- fail (printf "job.columns.%s holds a name that Helm read as %t, such as y or no; put it in quotes." $key .) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}
