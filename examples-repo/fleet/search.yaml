# What `flotilla search` and the dashboard can find, on every cluster.
apiVersion: search.karmada.io/v1alpha1
kind: ResourceRegistry
metadata:
  name: workloads
spec:
  resourceSelectors:
  - {apiVersion: apps/v1, kind: Deployment}
  - {apiVersion: v1, kind: Pod}
  - {apiVersion: v1, kind: Service}
  - {apiVersion: v1, kind: Event}
