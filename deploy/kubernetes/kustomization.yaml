# kubectl apply -k deploy/kubernetes. docs/reference/operations.md says how to make the two secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - api.yaml
  - worker.yaml
  - connectors.yaml # leave it out if there is no connectors' file
images:
  - name: nowlab
    newName: registry.example/nowlab # where you have pushed the image
    newTag: "0.3.0"
