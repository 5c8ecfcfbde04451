# Required. The name of this cluster's Cluster in Git, which must have `syncMode: Pull`.
cluster: ""
# As on the hub.
fleet: default

hub:
  # Required. An HTTPS address with no path.
  url: ""
  # A Secret with the certificate authorities to trust for it, in place of the system's.
  ca: {secretName: "", key: ca.crt}
  # A Secret with what `flotilla agent token CLUSTER` printed. It may be deleted once the agent has registered.
  token: {secretName: flotilla-agent-token, key: token}

# How many writes may be under way.
concurrency: 8
# URL prefixes that the repository may name as a webhook.
allowEndpoints: []

rbac:
  create: true
  # ClusterRoles that say what Git may deploy here, and what the hub may read. Each deployed kind needs
  # get, list, watch, create, patch and delete.
  deployRoles: [cluster-admin]
  # Lets the agent impersonate users and groups, for the hub's cluster proxy. cluster-admin allows that anyway.
  proxy: false

image:
  repository: flotilla
  # By default, the chart's appVersion.
  tag: ""
  # Outranks the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

serviceAccount:
  create: true
  # By default, the Deployment's name.
  name: ""
  annotations: {}

log:
  level: info
  format: json

resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 1Gi}

# These meet the restricted Pod Security Standard.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

fullnameOverride: ""
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# For any other flag of `flotilla agent`, or a variable such as HTTPS_PROXY.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
