# Turns on every template, for `helm lint`.
cluster: edge
hub:
  url: https://flotilla.example.com
  ca: {secretName: hub-ca}
allowEndpoints: [https://hooks.example.com/]
rbac:
  deployRoles: [edit, view]
  proxy: true
