# Rendered from helm/shardfit by "make manifests".
---
# Source: shardfit/templates/networkpolicy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shardfit-demo
  labels:
    app.kubernetes.io/instance: demo
    app.kubernetes.io/name: shardfit
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: shardfit
      app.kubernetes.io/instance: "demo"
  policyTypes: [Ingress]
  ingress:
    - from: # On any port, since NCCL chooses its own.
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: shardfit
              app.kubernetes.io/instance: "demo"
    - ports:
        - port: 9090
---
# Source: shardfit/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "shardfit-demo"
  labels:
    app.kubernetes.io/instance: demo
    app.kubernetes.io/name: shardfit
---
# Source: shardfit/templates/claim.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shardfit-demo
  labels:
    app.kubernetes.io/instance: demo
    app.kubernetes.io/name: shardfit
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: "1Gi"
---
# Source: shardfit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shardfit-demo
  labels:
    app.kubernetes.io/instance: demo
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
  name: shardfit-demo
  labels:
    app.kubernetes.io/instance: demo
    app.kubernetes.io/name: shardfit
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: shardfit-demo
subjects:
  - kind: ServiceAccount
    name: "shardfit-demo"
---
# Source: shardfit/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: shardfit-demo
  labels:
    app.kubernetes.io/instance: demo
    app.kubernetes.io/name: shardfit
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: shardfit
    app.kubernetes.io/instance: "demo"
  ports:
    - name: workers
      port: 2222
---
# Source: shardfit/templates/job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: shardfit-demo-41399333
  labels:
    app.kubernetes.io/instance: demo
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
        app.kubernetes.io/instance: demo
        app.kubernetes.io/name: shardfit
      annotations:
        prometheus.io/port: "9090"
        prometheus.io/scrape: "true"
    spec:
      restartPolicy: Never
      subdomain: shardfit-demo
      serviceAccountName: "shardfit-demo"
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
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels:
                app.kubernetes.io/instance: demo
                app.kubernetes.io/name: shardfit
            topologyKey: kubernetes.io/hostname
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
            - demo
            - /data/demo
            - --verify
            - --metrics-port=9090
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
              value: '{"cluster": {"worker": ["$(SHARDFIT_JOB_NAME)-0.shardfit-demo:2222","$(SHARDFIT_JOB_NAME)-1.shardfit-demo:2222"]}, "task": {"type": "worker", "index": $(SHARDFIT_WORKER_INDEX)}}'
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
            - name: data
              mountPath: /data
      volumes:
        - name: scratch
          emptyDir:
            sizeLimit: "8Gi"
        - name: data
          persistentVolumeClaim:
            claimName: "shardfit-demo"
