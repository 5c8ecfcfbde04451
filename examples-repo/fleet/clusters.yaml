# A Push Cluster uses the kubeconfig context of its own name. Credentials never go in Git.
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata:
  name: member1
  labels: {env: prod}
spec:
  syncMode: Push
  region: eu-west
  zones: [eu-west-a]
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata:
  name: member2
  labels: {env: prod}
spec:
  syncMode: Push
  region: eu-west
  zones: [eu-west-b]
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata:
  name: member3
  labels: {env: prod}
spec:
  syncMode: Pull # An agent inside it connects to Flotilla.
  region: us-east
  zones: [us-east-a]
