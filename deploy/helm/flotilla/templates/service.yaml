apiVersion: v1
kind: Service
metadata:
  name: {{ include "flotilla.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  # Standbys too: they pass connections on to the leader.
  selector: {{- include "flotilla.selector" . | nindent 4 }}
  ports:
    - name: {{ include "flotilla.scheme" . }}
      port: {{ .Values.service.port }}
      targetPort: web
