# For a namespace that enforces the Pod Security level "restricted", which allows no hostPath.
# Workers then can't take turns, so builders are kept off the nodes where CPUs are timed.

workers:
  lockHostPath: ""

builder:
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {app.kubernetes.io/name: kernelfarm, app.kubernetes.io/component: pool-cpu}
