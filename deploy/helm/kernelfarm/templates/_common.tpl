{{/* Most of these take a dict with `root`, the chart's context, and `component`, such as "builder". */}}

{{/* Short enough that a component's name fits after it. */}}
{{- define "kernelfarm.name" -}}
{{- if gt (len .Release.Name) 30 -}}
{{- printf "%s-%s" (trunc 21 .Release.Name) (sha256sum .Release.Name | trunc 8) -}}
{{- else -}}
{{- .Release.Name -}}
{{- end -}}
{{- end }}

{{- define "kernelfarm.selector" -}}
app.kubernetes.io/name: kernelfarm
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- with .component }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "kernelfarm.metadata" -}}
name: {{ include "kernelfarm.name" .root }}-{{ .component }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "kernelfarm.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{/* Takes `settings`, the component's values, too. */}}
{{- define "kernelfarm.podMetadata" -}}
labels: {{ merge (include "kernelfarm.selector" . | fromYaml) (.settings.podLabels | default dict) | toJson }}
{{- with .settings.podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes `settings` too. */}}
{{- define "kernelfarm.pod" -}}
# A Service would otherwise put variables into the pod, and one named kfarm would put in KFARM_ ones.
enableServiceLinks: false
automountServiceAccountToken: false
{{- with .settings.serviceAccount }}
serviceAccountName: {{ quote . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
  {{- with .settings.groups }}
  supplementalGroups: {{ toJson . }}
  {{- end }}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .settings "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes `settings`, and `target`, the Dockerfile's. */}}
{{- define "kernelfarm.image" -}}
{{- $image := .root.Values.image -}}
{{- $repository := required "set image.repository to where you have pushed the images of deploy/containers/Dockerfile" $image.repository -}}
image: {{ .settings.image | default (printf "%s/%s:%s" $repository .target ($image.tag | default .root.Chart.AppVersion)) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{- define "kernelfarm.confinement" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the port's name. Starting may include a migration of the store. */}}
{{- define "kernelfarm.probes" -}}
startupProbe:
  httpGet: {path: /livez, port: {{ . }}}
  periodSeconds: 2
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /livez, port: {{ . }}}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  periodSeconds: 10
  timeoutSeconds: 5
{{- end }}

{{/*
Turns `own`, the chart's options, and `given`, the user's, into arguments. They are not variables, so that a
misspelt one stops the pod with its name.
*/}}
{{- define "kernelfarm.arguments" -}}
{{- range $name, $_ := .given }}
{{- if and (hasKey $.own $name) (not (kindIs "slice" (get $.own $name))) }}
{{- fail (printf "options can't have %s, which the chart sets from its other values" $name) }}
{{- end }}
{{- end }}
{{- range $options := list .own .given }}
{{- range $name, $values := $options }}
{{- range $value := kindIs "slice" $values | ternary $values (list $values) }}
{{- if kindIs "bool" $value }}
{{- if $value }}
- --{{ $name }}
{{- end }}
{{- else }}
- {{ printf "--%s=%s" $name (kindIs "string" $value | ternary $value (toJson $value)) | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
