# Rendered from helm/shardfit by "make manifests".
---
# Source: shardfit/templates/networkpolicy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shardfit-rivers
  labels:
    app.kubernetes.io/instance: rivers
    app.kubernetes.io/name: shardfit
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: shardfit
      app.kubernetes.io/instance: "rivers"
  policyTypes: [Ingress]
  ingress:
    - from: # On any port, since NCCL chooses its own.
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: shardfit
              app.kubernetes.io/instance: "rivers"
    - ports:
        - port: 9090
---
# Source: shardfit/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "shardfit-rivers"
  labels:
    app.kubernetes.io/instance: rivers
    app.kubernetes.io/name: shardfit
---
# Source: shardfit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shardfit-rivers
  labels:
    app.kubernetes.io/instance: rivers
    app.kubernetes.io/name: shardfit
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# Source: shardfit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shardfit-rivers
  labels:
    app.kubernetes.io/instance: rivers
    app.kubernetes.io/name: shardfit
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: shardfit-rivers
subjects:
  - kind: ServiceAccount
    name: "shardfit-rivers"
---
# Source: shardfit/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: shardfit-rivers
  labels:
    app.kubernetes.io/instance: rivers
    app.kubernetes.io/name: shardfit
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: shardfit
    app.kubernetes.io/instance: "rivers"
  ports:
    - name: workers
      port: 2222
---
# Source: shardfit/templates/cronjob.yaml
apiVersion: batch/v1
kind: CronJob
metadata:
  name: shardfit-rivers
  labels:
    app.kubernetes.io/instance: rivers
    app.kubernetes.io/name: shardfit
spec:
  schedule: "0 3 * * *"
  timeZone: "Europe/Paris"
  suspend: false
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 3
  jobTemplate:
    metadata:
      labels:
        app.kubernetes.io/instance: rivers
        app.kubernetes.io/name: shardfit
    spec:
      completionMode: Indexed
      completions: 2
      parallelism: 2
      backoffLimitPerIndex: 3
      maxFailedIndexes: 0
      activeDeadlineSeconds: 72000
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
          - action: Ignore # Interrupted, or a peer was lost.
            onExitCodes:
              containerName: worker
              operator: In
              values: [75, 143]
      template:
        metadata:
          labels:
            app.kubernetes.io/instance: rivers
            app.kubernetes.io/name: shardfit
          annotations:
            prometheus.io/port: "9090"
            prometheus.io/scrape: "true"
            shardfit/file-0: |
              name: rivers
              data:
                files: gs://my-bucket/rivers/*.csv
                duplicates: last  # A later file corrects an earlier one.
              columns:
                series: basin_id
                time: date
                target: flow
                features: [flow, rain, temperature]
              window: {length: 90, horizon: 7}
              split:  # Durations move with the data, so recent rows reach training.
                start: 730d
                validation: 28d
                test: 28d
              train:
                epochs: 10
                warm_start: true
              output: gs://my-bucket/models/rivers
        spec:
          restartPolicy: Never
          subdomain: shardfit-rivers
          serviceAccountName: "shardfit-rivers"
          automountServiceAccountToken: true
          enableServiceLinks: false
          terminationGracePeriodSeconds: 45
          securityContext:
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: worker
              image: "shardfit:0.1.0"
              imagePullPolicy: IfNotPresent
              # With the start of the Job's uid in the run id, a replaced pod resumes and a reinstall trains anew.
              command:
                - /bin/sh
                - -c
                - exec shardfit "$@" --run-id "${SHARDFIT_JOB_NAME}-${SHARDFIT_JOB_UID%%-*}"
                - shardfit
              args:
                - train
                - /etc/shardfit/job.yaml
                - --metrics-port=9090
                - --brief
                - --if-changed
                - --predict-to=gs://my-bucket/forecasts/rivers/{run_id}.csv
              env:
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
                  value: '{"cluster": {"worker": ["$(SHARDFIT_JOB_NAME)-0.shardfit-rivers:2222","$(SHARDFIT_JOB_NAME)-1.shardfit-rivers:2222"]}, "task": {"type": "worker", "index": $(SHARDFIT_WORKER_INDEX)}}'
                - name: SHARDFIT_TERMINATION_LOG
                  value: /dev/termination-log
                - name: SHARDFIT_NAMESPACE # Where Events are posted.
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.namespace
              ports:
                - name: workers
                  containerPort: 2222
                - name: metrics
                  containerPort: 9090
              resources:
                limits:
                  memory: 6Gi
                requests:
                  cpu: 500m
                  ephemeral-storage: 8Gi
                  memory: 3Gi
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop:
                  - ALL
                readOnlyRootFilesystem: true
              terminationMessagePolicy: FallbackToLogsOnError
              volumeMounts:
                - name: scratch
                  mountPath: /tmp
                - name: job
                  mountPath: /etc/shardfit
                  readOnly: true
          volumes:
            - name: scratch
              emptyDir:
                sizeLimit: "8Gi"
            - name: job
              downwardAPI:
                items:
                  - path: "job.yaml"
                    fieldRef:
                      fieldPath: metadata.annotations['shardfit/file-0']
