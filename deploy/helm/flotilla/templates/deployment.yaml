{{- $files := include "flotilla.files" . | fromYaml -}}
{{- $publicUrl := include "flotilla.publicUrl" . -}}
{{- /* Variables and not arguments, so that a command under `kubectl exec` has the same settings. */ -}}
{{- $settings := dict
  "repo" .Values.repository.url
  "branch" .Values.repository.branch
  "path" .Values.repository.path
  "interval" .Values.repository.interval
  "git-username" .Values.repository.username
  "fleet" .Values.fleet
  "status" .Values.status
  "lease-duration" .Values.leaseDuration
  "secret-namespace" .Values.members.secretNamespace
  "allow-endpoint" (join "," .Values.allowEndpoints)
  "allow-host" (include "flotilla.hosts" .)
  "public-url" $publicUrl
  "cluster-proxy" .Values.clusterProxy
  "log-level" .Values.log.level
  "log-format" .Values.log.format
-}}
{{- with .Values.auth.oidc }}
{{- if .issuer }}
{{- $_ := required "auth.oidc needs publicUrl or an Ingress" $publicUrl }}
{{- $_ := required "auth.oidc needs viewers or operators" (concat .viewers .operators | join ",") }}
{{- $settings = merge $settings (dict
  "oidc-issuer" .issuer
  "oidc-client-id" (required "auth.oidc needs clientId" .clientId)
  "oidc-scopes" .scopes
  "oidc-viewer" (join "," .viewers)
  "oidc-operator" (join "," .operators)
) }}
{{- end }}
{{- end }}
{{- with .Values.clusterApi }}
{{- if .context }}
{{- $settings = merge $settings (dict
  "cluster-api-context" .context
  "cluster-api-namespace" (required "clusterApi.context needs clusterApi.namespaces" (join "," .namespaces))
) }}
{{- end }}
{{- end }}
{{- range $flag, $_ := $files }}
{{- $_ := set $settings $flag (printf "/etc/flotilla/%s" $flag) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "flotilla.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "flotilla.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "flotilla.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "flotilla.account" . }}
      # A Service's variables could be taken for FLOTILLA_… settings.
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "flotilla.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: flotilla
          image: {{ include "flotilla.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - {{ .Values.repository.url | quote }}
            - --listen=:8470
            - --probe-listen=:8471
            {{- /* Also with one replica, since an upgrade runs two for a while. */}}
            - --leader-elect
            - --advertise-address=$(POD_IP)
            {{- if .Values.observeOnly }}
            - --observe-only
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          envFrom:
            - secretRef:
                name: {{ include "flotilla.authSecret" . | quote }}
          env:
            - name: HOME
              value: /home/flotilla
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- $overridden := list }}
            {{- range .Values.extraEnv }}{{ $overridden = append $overridden .name }}{{ end }}
            {{- range $flag, $value := $settings }}
            {{- $variable := printf "FLOTILLA_%s" ($flag | upper | replace "-" "_") }}
            {{- if and $value (not (has $variable $overridden)) }}
            - name: {{ $variable }}
              value: {{ quote $value }}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: web, containerPort: 8470}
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
            {{- if $files }}
            - {name: files, mountPath: /etc/flotilla, readOnly: true}
            {{- end }}
            {{- if .Values.repository.ssh.secretName }}
            - {name: known-hosts, mountPath: /home/flotilla/.ssh, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- if $files }}
        - name: files
          projected:
            sources:
              {{- range $flag, $file := $files }}
              - secret:
                  name: {{ quote $file.secretName }}
                  items:
                    - {key: {{ quote $file.key }}, path: {{ $flag }}}
              {{- end }}
        {{- end }}
        {{- with .Values.repository.ssh }}
        {{- if .secretName }}
        - name: known-hosts
          secret:
            secretName: {{ quote .secretName }}
            items:
              - {key: {{ quote .knownHostsKey }}, path: known_hosts}
        {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
