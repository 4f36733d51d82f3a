{{- define "kernelfarm.dns" -}}
# To any address, since a cluster's resolver may be a pod, a cache on the node or neither.
- ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
{{- end }}

{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $trackers := include "kernelfarm.selector" (dict "root" . "component" "tracker") }}
{{- $release := include "kernelfarm.selector" (dict "root" .) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kernelfarm.metadata" (dict "root" . "component" "tracker") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- $trackers | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.trackerEgress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: 7420}]
      {{- with $policy.clients }}
      from: {{ append . (dict "podSelector" (dict "matchLabels" (fromYaml $release))) | toJson }}
      {{- end }}
    {{- with $policy.metrics }}
    - ports: [{port: 9420}]
      from: {{ toJson . }}
    {{- end }}
    {{- if .Values.dashboard.enabled }}
    - ports: [{port: 7421}]
      {{- with $policy.dashboard }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  {{- with $policy.trackerEgress }}
  egress:
    {{- include "kernelfarm.dns" . | nindent 4 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
# The kubelet's probes are not subject to it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kernelfarm.metadata" (dict "root" . "component" "workers") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- $release | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: NotIn, values: [tracker]}
  policyTypes: [Ingress, Egress]
  egress:
    {{- include "kernelfarm.dns" . | nindent 4 }}
    - ports: [{port: 7420}]
      to:
        - podSelector:
            matchLabels:
              {{- $trackers | nindent 14 }}
{{- end }}
