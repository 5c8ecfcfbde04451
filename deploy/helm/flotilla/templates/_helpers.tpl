{{- define "flotilla.name" -}}
{{- $usual := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- /* Leaves room for a suffix in a Service's 63 characters. */ -}}
{{- .Values.fullnameOverride | default $usual | trunc 55 | trimSuffix "-" -}}
{{- end -}}

{{- define "flotilla.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "flotilla.labels" -}}
{{ include "flotilla.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "flotilla.account" -}}
{{- if .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default (include "flotilla.name" .) -}}
{{- else -}}
{{- required "with serviceAccount.create off, give serviceAccount.name" .Values.serviceAccount.name -}}
{{- end -}}
{{- end -}}

{{- define "flotilla.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "flotilla.account" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end -}}

{{- define "flotilla.image" -}}
{{- with .Values.image -}}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end -}}

{{- define "flotilla.authSecret" -}}
{{- .Values.auth.existingSecret | default (printf "%s-auth" (include "flotilla.name" .)) -}}
{{- end -}}

{{- define "flotilla.scheme" -}}
{{- if .Values.tls.secretName }}https{{ else }}http{{ end -}}
{{- end -}}

{{- define "flotilla.publicUrl" -}}
{{- if .Values.publicUrl -}}
{{- .Values.publicUrl -}}
{{- else if .Values.ingress.enabled -}}
{{- ternary "https" "http" .Values.ingress.tls.enabled }}://{{ .Values.ingress.host -}}
{{- end -}}
{{- end -}}

{{- define "flotilla.hosts" -}}
{{- $name := include "flotilla.name" . -}}
{{- $full := printf "%s.%s" $name .Release.Namespace -}}
{{- $hosts := list $name $full (printf "%s.svc" $full) (printf "%s.svc.cluster.local" $full) -}}
{{- if .Values.ingress.enabled }}{{ $hosts = append $hosts .Values.ingress.host }}{{ end -}}
{{- concat $hosts .Values.allowHosts | uniq | join "," -}}
{{- end -}}

{{- /* The files that come from Secrets, by the flag that takes each. */ -}}
{{- define "flotilla.files" -}}
{{- $all := dict
  "git-token-file" .Values.repository.token
  "git-ca-file" .Values.repository.ca
  "ssh-key" .Values.repository.ssh
  "kubeconfig" .Values.members.kubeconfig
  "cluster-api-kubeconfig" (ternary .Values.clusterApi.kubeconfig (dict) (ne .Values.clusterApi.context ""))
  "sops-age-key-file" .Values.ageKey
  "chart-credentials" .Values.chartCredentials
  "tokens-file" .Values.auth.tokens
  "oidc-client-secret-file" .Values.auth.oidc.clientSecret
  "tls-cert" (dict "secretName" .Values.tls.secretName "key" "tls.crt")
  "tls-key" (dict "secretName" .Values.tls.secretName "key" "tls.key")
-}}
{{- range $flag, $file := $all }}{{ if not $file.secretName }}{{ $_ := unset $all $flag }}{{ end }}{{ end -}}
{{- toYaml $all -}}
{{- end -}}
