# Wherever a `secretName` is asked for, it names a Secret in the release's namespace, and "" means none.

repository:
  # Required. An HTTPS or SSH address, with no password in it.
  url: ""
  # By default, the remote's default branch.
  branch: ""
  # The folder to read.
  path: .
  # How often to fetch.
  interval: 30s
  # For HTTPS. It must be able to push, unless `status` is crd.
  token: {secretName: "", key: token}
  username: x-access-token
  # A private certificate authority for HTTPS.
  ca: {secretName: "", key: ca.crt}
  # For SSH: a private key with no passphrase, and the server's known_hosts lines.
  ssh: {secretName: "", key: ssh-privatekey, knownHostsKey: known_hosts}

# Two repositories that share a member need different ids.
fleet: default
# Where status is published: git (the status branch), crd (objects in this namespace), or both.
status: both
# Write nothing to members, and show what would change.
observeOnly: false
# URL prefixes that the repository may name as a webhook, API endpoint or proxy.
allowEndpoints: []

crds:
  # Turn this off for a second release in one cluster. With `status: git` none are installed.
  install: true

# How Push members are reached. Pull members need neither.
members:
  # A self-contained kubeconfig with a context for each Cluster.
  kubeconfig: {secretName: "", key: kubeconfig}
  # The namespace whose Secrets a Cluster's secretRef may name.
  secretNamespace: ""
  # Flotilla may read only these Secrets there. With none listed it may read all, unless that is its own namespace.
  secretNames: []

# Members that Cluster API provisions.
clusterApi:
  # The management cluster's context. "" turns discovery off.
  context: ""
  # Required with it. Whoever can create a Cluster in one of these gets what policies send, Secrets included.
  namespaces: []
  # The kubeconfig with that context. By default, that of the members.
  kubeconfig: {secretName: "", key: kubeconfig}

# The age keys for SOPS files.
ageKey: {secretName: "", key: keys.txt}
# Logins for chart repositories and registries, in the form of Docker's config.json.
chartCredentials: {secretName: "", key: .dockerconfigjson}

auth:
  # Each key of this Secret becomes a variable. By default the chart makes one, with random values for
  # FLOTILLA_OPERATOR_TOKEN, FLOTILLA_VIEWER_TOKEN, FLOTILLA_AGENT_KEY and FLOTILLA_WEBHOOK_SECRET.
  # Bring your own if the chart is rendered with no cluster, as by `helm template`: each render would change them.
  existingSecret: ""
  # Lines of `viewer|operator NAME TOKEN`.
  tokens: {secretName: "", key: tokens}
  oidc:
    # It needs `publicUrl` or an Ingress.
    issuer: ""
    clientId: ""
    clientSecret: {secretName: "", key: client-secret}
    scopes: openid profile email
    # Such as groups=sre, or "*" for all who can log in.
    viewers: []
    operators: []

# Where people and agents reach Flotilla. By default, the Ingress's host.
publicUrl: ""
# Host names that requests may use, beside that one and the Service's.
allowHosts: []
# Forward Kubernetes requests to members, as the caller.
clusterProxy: false
# Serve HTTPS from the pods, with this Secret's tls.crt and tls.key. Agents need HTTPS, from here or from an Ingress.
tls:
  secretName: ""

service:
  type: ClusterIP
  port: 8470
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  annotations: {}
  tls:
    enabled: true
    # With none, the controller's default certificate is used.
    secretName: ""

# For the Prometheus Operator. It scrapes each pod's probe port, which needs no login.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# One leads, and the others stand by.
replicas: 2
# How long a standby waits for a leader that has gone silent.
leaseDuration: 15s
podDisruptionBudget:
  enabled: true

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
rbac:
  create: true

log:
  level: info
  format: json

# The limit also covers Helm, Kustomize and the search cache.
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 2Gi}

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
# By default, replicas prefer different nodes.
topologySpreadConstraints: []

# For any other flag of `flotilla run`, such as --semver=1.x.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
