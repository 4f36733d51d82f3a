{{- $this := dict "root" . "component" "dashboard" }}
{{- $ingress := .Values.dashboard.ingress }}
{{- if and $ingress.host (not .Values.dashboard.enabled) }}
{{- fail "dashboard.ingress.host needs dashboard.enabled" }}
{{- end }}
{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "kernelfarm.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "kernelfarm.selector" (dict "root" . "component" "tracker") | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: dashboard, appProtocol: https}
{{- end }}
{{- if $ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "kernelfarm.metadata" $this | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  # Always, since tokens pass through it. With no Secret, the controller uses its own certificate.
  tls:
    - hosts: [{{ quote $ingress.host }}]
      {{- with $ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "kernelfarm.name" . }}-dashboard
                port: {name: https}
{{- end }}
