{{- if (.Values.monitoring.podMonitoring).enabled }}
apiVersion: monitoring.googleapis.com/v1
kind: PodMonitoring
metadata:
  {{- include "shardfit.metadata" (list . .Values.monitoring.podMonitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "shardfit.selector" . | nindent 6 }}
  targetLabels: # The dashboard and the alerts group by these, and by namespace, which is always there.
    metadata: [pod, container]
    fromPod:
      - from: app.kubernetes.io/instance
        to: app_kubernetes_io_instance
  endpoints:
    - port: metrics
      interval: {{ quote .Values.monitoring.podMonitoring.interval }}
{{- end }}
