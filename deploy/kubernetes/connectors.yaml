# The connectors and notifications. One replica does the work, and the other stands by.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nowlab-connectors
spec:
  replicas: 2
  strategy:
    type: Recreate # all processes must run one release
  selector:
    matchLabels: {app: nowlab, role: connectors}
  template:
    metadata:
      labels: {app: nowlab, role: connectors}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nowlab
          image: nowlab
          args: [connect, /etc/nowlab/connectors.toml]
          envFrom:
            - secretRef: {name: nowlab}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/nowlab, readOnly: true}
      volumes:
        - name: settings
          secret: {secretName: nowlab-connectors}
