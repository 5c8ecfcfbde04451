apiVersion: v2
name: flotilla
description: A multi-cluster GitOps reconciler with Karmada's scheduling and no control plane
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [gitops, multi-cluster, karmada]
