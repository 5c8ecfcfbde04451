{{- if not .Values.auth.existingSecret -}}
{{- $name := include "flotilla.authSecret" . -}}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
  annotations:
    # With another agent key, every agent would have to register again after a reinstall.
    helm.sh/resource-policy: keep
data:
  {{- range list "FLOTILLA_OPERATOR_TOKEN" "FLOTILLA_VIEWER_TOKEN" "FLOTILLA_AGENT_KEY" "FLOTILLA_WEBHOOK_SECRET" }}
  {{ . }}: {{ get $stored . | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
