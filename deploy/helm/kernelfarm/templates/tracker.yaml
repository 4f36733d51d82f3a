{{- $tracker := .Values.tracker }}
{{- $this := dict "root" . "component" "tracker" "settings" $tracker "target" "tracker" }}
{{- $name := include "kernelfarm.name" . }}
{{- $shared := not (empty $tracker.database.secret) }}
{{- if ne $shared (not (empty $tracker.blobs.url)) }}
{{- fail "tracker.database.secret and tracker.blobs.url go together" }}
{{- end }}
{{- if and (gt (int $tracker.replicas) 1) (not $shared) }}
{{- fail "tracker.replicas above 1 need tracker.database.secret and tracker.blobs.url, since SQLite can't be shared" }}
{{- end }}
{{- /* An option that is false here is left out, and can't be given either. */}}
{{- $own := dict
  "listen" "0.0.0.0:7420"
  "metrics" "0.0.0.0:9420"
  "dashboard" (.Values.dashboard.enabled | ternary "0.0.0.0:7421" false)
  "advertise" ($tracker.advertise | default false)
  "data" "/data/tracker"
  "keys" "/keys"
  "blobs" ($tracker.blobs.url | default false)
  "database" false
  "no-tls" false
  "insecure" false
  "with-workers" false
  "log-format" .Values.logFormat }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kernelfarm.metadata" $this | nindent 2 }}
spec:
  replicas: {{ int $tracker.replicas }}
  strategy:
    {{- if $shared }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    # The volume takes one tracker at a time.
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "kernelfarm.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "kernelfarm.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "kernelfarm.pod" $this | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "kernelfarm.selector" $this | nindent 14 }}
      containers:
        - name: tracker
          {{- include "kernelfarm.image" $this | nindent 10 }}
          args:
            - tracker
            {{- include "kernelfarm.arguments" (dict "own" $own "given" $tracker.options) | trim | nindent 12 }}
          env:
            {{- if $shared }}
            # Not an argument, since it has the password.
            - name: KFARM_DATABASE
              valueFrom:
                secretKeyRef: {name: {{ quote $tracker.database.secret }}, key: {{ quote $tracker.database.key }}}
            {{- end }}
            {{- with $tracker.blobs.endpoint }}
            - {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
            {{- end }}
            {{- with $tracker.blobs.region }}
            - {name: AWS_REGION, value: {{ quote . }}}
            {{- end }}
            {{- range $tracker.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with $tracker.blobs.secret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: metrics, containerPort: 9420}
            {{- if .Values.dashboard.enabled }}
            - {name: dashboard, containerPort: 7421}
            {{- end }}
          {{- include "kernelfarm.probes" "metrics" | nindent 10 }}
          resources: {{ toJson $tracker.resources }}
          securityContext:
            {{- include "kernelfarm.confinement" . | nindent 12 }}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
            {{- range $tracker.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: keys
          secret:
            secretName: {{ quote .Values.keysSecret }}
            defaultMode: 288 # 0440
        - name: data
          {{- if $shared }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ $tracker.volume.existingClaim | default (printf "%s-tracker" $name) | quote }}
          {{- end }}
        - {name: scratch, emptyDir: {}}
        {{- range $tracker.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "kernelfarm.metadata" $this | nindent 2 }}
spec:
  # A lone tracker may go too, or its node could never be drained. Workers and clients wait for it.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "kernelfarm.selector" $this | nindent 6 }}
{{- if not (or $shared $tracker.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "kernelfarm.metadata" $this | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $tracker.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote $tracker.volume.size }}
{{- end }}
