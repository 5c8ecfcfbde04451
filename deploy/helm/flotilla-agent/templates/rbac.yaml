{{- if .Values.rbac.create -}}
{{- $name := include "flotilla-agent.name" . -}}
{{- /* Outside the release's namespace, the name alone could be another release's. */ -}}
{{- $unique := printf "%s:%s" $name .Release.Namespace -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $unique }}
  labels: {{- include "flotilla-agent.labels" . | nindent 4 }}
rules:
  # Capacity.
  - apiGroups: [""]
    resources: [nodes, pods, resourcequotas]
    verbs: [list, watch]
  # What applying and judging health look up.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  # What a deletion would take with it.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list]
  # The dashboard's App page.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
  {{- if .Values.rbac.proxy }}
  - apiGroups: [""]
    resources: [users, groups]
    verbs: [impersonate]
  {{- end }}
{{- /* A binding's role cannot be changed, so each is named after its role. */}}
{{- $bindings := dict $unique $unique }}
{{- range .Values.rbac.deployRoles }}{{ $_ := set $bindings (printf "%s:%s" $unique .) . }}{{ end }}
{{- range $binding, $role := $bindings }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $binding }}
  labels: {{- include "flotilla-agent.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
{{ include "flotilla-agent.subjects" $ }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "flotilla-agent.labels" . | nindent 4 }}
rules:
  # The agent's credential. RBAC cannot limit a create by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [flotilla-record-agent-{{ .Values.fleet }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "flotilla-agent.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{ include "flotilla-agent.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ printf "%s:records" $unique | quote }}
  namespace: kube-system
  labels: {{- include "flotilla-agent.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [flotilla-record-inventory-{{ .Values.fleet }}]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [flotilla-record-pause-{{ .Values.fleet }}]
    verbs: [get, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ printf "%s:records" $unique | quote }}
  namespace: kube-system
  labels: {{- include "flotilla-agent.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ printf "%s:records" $unique | quote }}}
{{ include "flotilla-agent.subjects" . }}
{{- end }}
