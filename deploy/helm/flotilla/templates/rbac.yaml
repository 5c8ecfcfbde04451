{{- if .Values.rbac.create -}}
{{- $name := include "flotilla.name" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
rules:
  # RBAC cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [flotilla-{{ .Values.fleet }}]
    verbs: [get, update]
  {{- if ne .Values.status "git" }}
  - apiGroups: [flotilla.dev]
    resources: [fleetsyncs, memberclusters, templatebindings]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [flotilla.dev]
    resources: [fleetsyncs/status, memberclusters/status, templatebindings/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{ include "flotilla.subjects" . }}
{{- with .Values.members.secretNamespace }}
{{- if and (eq . $.Release.Namespace) (not $.Values.members.secretNames) }}
{{- fail "members.secretNamespace also holds Flotilla's own Secrets, which a commit could then name; list members.secretNames" }}
{{- end }}
{{- $reader := printf "%s:%s:member-secrets" $name $.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ quote $reader }}
  namespace: {{ quote . }}
  labels: {{- include "flotilla.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    {{- with $.Values.members.secretNames }}
    resourceNames: {{ toJson . }}
    {{- end }}
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ quote $reader }}
  namespace: {{ quote . }}
  labels: {{- include "flotilla.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $reader }}}
{{ include "flotilla.subjects" $ }}
{{- end }}
{{- end }}
