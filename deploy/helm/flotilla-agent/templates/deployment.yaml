apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "flotilla-agent.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "flotilla-agent.labels" . | nindent 4 }}
spec:
  # Agents elect no leader, so two must never run at once.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "flotilla-agent.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "flotilla-agent.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "flotilla-agent.account" . }}
      # A Service's variables could be taken for FLOTILLA_… settings.
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "flotilla-agent.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --cluster={{ .Values.cluster }}
            - --fleet={{ .Values.fleet }}
            - {{ printf "--hub=%s" .Values.hub.url | quote }}
            - --hub-token-file=/etc/flotilla/token
            {{- if .Values.hub.ca.secretName }}
            - --hub-ca-file=/etc/flotilla/ca.crt
            {{- end }}
            - --probe-listen=:8471
            - --concurrency={{ .Values.concurrency }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
            {{- range .Values.allowEndpoints }}
            - {{ printf "--allow-endpoint=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: HOME
              value: /home/flotilla
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: probes, containerPort: 8471}
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: home, mountPath: /home/flotilla}
            - {name: tmp, mountPath: /tmp}
            - {name: files, mountPath: /etc/flotilla, readOnly: true}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: files
          projected:
            sources:
              - secret:
                  name: {{ quote .Values.hub.token.secretName }}
                  optional: true
                  items:
                    - {key: {{ quote .Values.hub.token.key }}, path: token}
              {{- if .Values.hub.ca.secretName }}
              - secret:
                  name: {{ quote .Values.hub.ca.secretName }}
                  items:
                    - {key: {{ quote .Values.hub.ca.key }}, path: ca.crt}
              {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
