# The replicas that answer requests, and their address in the cluster.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nowlab-api
spec:
  replicas: 2
  strategy:
    type: Recreate # all processes must run one release
  selector:
    matchLabels: {app: nowlab, role: api}
  template:
    metadata:
      labels: {app: nowlab, role: api}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nowlab
          image: nowlab
          args: [serve, --job-workers, "0"]
          envFrom:
            - secretRef: {name: nowlab}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          ports:
            - {name: http, containerPort: 8000}
          # It listens only after a migration, which can take minutes.
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 5
            failureThreshold: 360
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            timeoutSeconds: 8
---
apiVersion: v1
kind: Service
metadata:
  name: nowlab
spec:
  selector: {app: nowlab, role: api}
  ports:
    - {name: http, port: 8000, targetPort: http}
