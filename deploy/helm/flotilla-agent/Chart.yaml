apiVersion: v2
name: flotilla-agent
description: Makes a cluster a Pull member of a Flotilla fleet, over outward connections only
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [gitops, multi-cluster, karmada]
