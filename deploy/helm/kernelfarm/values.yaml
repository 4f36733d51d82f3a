# See docs/farm/deployment.md, and ../examples.

image:
  # Where you have pushed the targets of deploy/containers/Dockerfile, each as REPOSITORY/TARGET:TAG. Required.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The Secret with the files from `kfarm keys`. A worker gets only ca.pem and its own role's token.
keysSecret: kfarm-keys
logFormat: json

tracker:
  # More than one needs `database` and `blobs`.
  replicas: 1
  # Set both of these or neither. With neither, the state is in SQLite on `volume`.
  database:
    # A Secret that has the postgresql:// URL under `key`.
    secret: ""
    key: url
  blobs:
    # s3://BUCKET/PREFIX
    url: ""
    # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Leave it out if `serviceAccount` has a role.
    secret: ""
    endpoint: ""
    region: ""
  # Keep it above the limit store_bytes, which is 64 GiB. Uninstalling the chart leaves it.
  volume:
    size: 100Gi
    storageClass: ""
    existingClaim: ""
  # The address for login lines, such as grpcs://farm.example.org:7420. Default: the one that the admin used.
  advertise: ""
  # The tracker does its own TLS, so a balancer has to pass TCP through.
  service:
    type: ClusterIP
    port: 7420
    annotations: {}
    # nodePort and loadBalancerSourceRanges are passed on too.
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  # The tracker, the builders and each pool all take the keys from here on.
  # More options of its command, such as {keep-runs: 90d, limit: [user_jobs=5000]}.
  options: {}
  env: []
  serviceAccount: ""
  # For a private CA or a certificate of your own, say.
  extraVolumes: []
  extraVolumeMounts: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

workers:
  # After SIGTERM, how long a worker's tasks have to end.
  drainSeconds: 120
  # The folder on each node through which its workers take turns. It needs the Pod Security level "privileged".
  # With "", every pod meets "restricted", and builds may disturb the timings of a CPU on the same node.
  lockHostPath: /run/kernelfarm-locks

builder:
  replicas: 1
  # Builds at once. A pod sees all of its node's cores, so keep this near its request.
  slots: 2
  resources:
    requests: {cpu: "2", memory: 2Gi}
    limits: {memory: 4Gi}
  # With this, KEDA sets the replicas, from the jobs that wait for a build.
  # autoscaling: {min: 1, max: 10, jobsPerReplica: 20}

# Pools by name. Each is a Deployment, and is selected with --on pool=NAME. To have no `cpu`, set it to null.
#   vendor:       cpu, nvidia, amd or dri, which picks the image
#   replicas:     default 1
#   gpus:         for each pod; default 1
#   resourceName: default nvidia.com/gpu, amd.com/gpu or gpu.intel.com/i915
#   groups:       for amd and dri, the numbers of the nodes' groups that own /dev/dri and /dev/kfd
#   autoscaling:  as the builders', but `min` may be 0. It counts the jobs for its back ends, and with `model`, which is
#                 part of its devices' name, leaves out those for other models. `query` replaces that count
#   image, runtimeClassName, resources
deviceServers:
  cpu:
    vendor: cpu
    # Whole cores, with requests equal to limits, are what a kubelet's static CPU policy gives exclusively.
    resources:
      requests: {cpu: "2", memory: 4Gi}
      limits: {cpu: "2", memory: 4Gi}

monitoring:
  # Make a ServiceMonitor, for the Prometheus operator.
  serviceMonitor: false
  serviceMonitorLabels: {}
  # The Prometheus that KEDA asks, such as http://prometheus-operated.monitoring:9090.
  prometheusUrl: ""

dashboard:
  enabled: false
  ingress:
    # No host, no Ingress.
    host: ""
    className: ""
    tlsSecret: ""
    # The tracker speaks HTTPS, which each controller has its own way of being told.
    annotations:
      nginx.ingress.kubernetes.io/backend-protocol: HTTPS

# Workers accept nothing, and reach only the tracker and DNS. Each list is of NetworkPolicy peers.
networkPolicy:
  enabled: true
  # Who may reach the tracker's port, besides this release's workers. Empty means anyone; they still need a token.
  clients: []
  # Likewise for the dashboard.
  dashboard: []
  # The metrics take no token, so here empty means nobody.
  metrics:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # NetworkPolicy egress rules for the database and S3. Empty leaves the tracker's egress open.
  trackerEgress: []
