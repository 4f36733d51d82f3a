{{- $trackers := include "kernelfarm.selector" (dict "root" . "component" "tracker") }}
{{- $service := .Values.tracker.service }}
# Standbys are behind it too. Clients and workers dial again until they reach the leader.
apiVersion: v1
kind: Service
metadata:
  {{- include "kernelfarm.metadata" (dict "root" . "component" "tracker") | nindent 2 }}
  {{- with $service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $service.type }}
  {{- with $service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector:
    {{- $trackers | nindent 4 }}
  ports:
    - {name: grpc, port: {{ int $service.port }}, targetPort: grpc{{ with $service.nodePort }}, nodePort: {{ int . }}{{ end }}}
---
# Apart, so that a LoadBalancer never exposes it.
apiVersion: v1
kind: Service
metadata:
  {{- include "kernelfarm.metadata" (dict "root" . "component" "metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- $trackers | nindent 4 }}
  ports:
    - {name: metrics, port: 9420, targetPort: metrics}
{{- if .Values.monitoring.serviceMonitor }}
{{- $metadata := include "kernelfarm.metadata" (dict "root" . "component" "metrics") | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ merge $metadata (dict "labels" .Values.monitoring.serviceMonitorLabels) | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "kernelfarm.selector" (dict "root" . "component" "metrics") | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics}
{{- end }}
