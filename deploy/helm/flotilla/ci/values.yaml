# Turns on every template, for `helm lint`.
repository:
  url: https://git.example.com/platform/fleet.git
  branch: main
  token: {secretName: git}
  ca: {secretName: git}
members:
  kubeconfig: {secretName: members}
  secretNamespace: fleet-members
  secretNames: [eu-west]
clusterApi:
  context: management
  namespaces: [fleet]
  kubeconfig: {secretName: management}
ageKey: {secretName: age}
chartCredentials: {secretName: charts}
allowEndpoints: [https://hooks.example.com/]
auth:
  tokens: {secretName: tokens}
  oidc:
    issuer: https://id.example.com
    clientId: flotilla
    clientSecret: {secretName: oidc}
    viewers: ["*"]
    operators: [groups=sre]
clusterProxy: true
ingress:
  enabled: true
  host: flotilla.example.com
  tls: {secretName: flotilla-tls}
serviceMonitor:
  enabled: true
