# The workers that train models. They have no port, and exit if a job hangs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nowlab-worker
spec:
  replicas: 2
  strategy:
    type: Recreate # all processes must run one release
  selector:
    matchLabels: {app: nowlab, role: worker}
  template:
    metadata:
      labels: {app: nowlab, role: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nowlab
          image: nowlab
          args: [worker]
          envFrom:
            - secretRef: {name: nowlab}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
