{{- /* A template, since Helm never upgrades what is in crds/. Each is annotated to outlast an uninstall. */ -}}
{{- if and .Values.crds.install (ne .Values.status "git") }}
{{ .Files.Get "files/crds.yaml" }}
{{- end }}
