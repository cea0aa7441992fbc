# Shards of the store in writer.yaml on a KubeRay cluster, at http://replayserve-sharded:8000.
# Every pod runs one image, built with --build-arg EXTRAS=remote,robots,ray.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: replayserve
spec:
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # so it holds no shard
      include-dashboard: "false"
      disable-usage-stats: "true"
    template:
      metadata:
        labels: { replayserve/ray: member }
      spec:
        enableServiceLinks: false
        securityContext:
          runAsNonRoot: true
        containers:
          - name: ray-head
            image: replayserve:ray
            env: &ray-token
              - { name: RAY_AUTH_MODE, value: token } # the default only from Ray 2.61
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: { name: replayserve-ray, key: token }
            ports:
              - { name: gcs-server, containerPort: 6379 }
            # KubeRay's own probes need Ray's dashboard packages, which the image lacks.
            livenessProbe:
              tcpSocket: { port: 6379 }
              initialDelaySeconds: 30
            readinessProbe:
              tcpSocket: { port: 6379 }
            resources:
              limits: { cpu: "2", memory: 4Gi }
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: { drop: [ALL] }
  workerGroupSpecs:
    - groupName: shards
      replicas: 4
      minReplicas: 4
      maxReplicas: 4
      rayStartParams:
        node-manager-port: "6380"
        # The object store holds only answers on their way, so Ray's default of 30% would be wasted.
        object-store-memory: "2000000000"
        memory: "60000000000" # what shards may reserve: the limit below, less that and Ray's own needs
      template:
        metadata:
          labels: { replayserve/ray: member }
        spec:
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
          containers:
            - name: ray-worker
              image: replayserve:ray
              env: *ray-token
              livenessProbe:
                tcpSocket: { port: 6380 }
                initialDelaySeconds: 60
              readinessProbe:
                tcpSocket: { port: 6380 }
              resources:
                limits: { cpu: "4", memory: 64Gi }
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: store, mountPath: /data, readOnly: true }
          volumes:
            - name: store
              persistentVolumeClaim: { claimName: replayserve-store, readOnly: true }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: replayserve-sharded
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: replayserve
      app.kubernetes.io/component: planner
      replayserve/ray: member
  template:
    metadata:
      labels: *labels
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
      containers:
        - name: server
          image: replayserve:ray
          # A server must run on a node of the cluster. With no CPUs, this node gets no shard.
          command: [sh, -ec]
          args:
            - |
              ray start --address="$REPLAYSERVE_RAY" --num-cpus=0 --object-store-memory=2000000000
              exec replayserve serve --read-only
          env:
            - { name: REPLAYSERVE_RAY, value: "replayserve-head-svc:6379" }
            - { name: REPLAYSERVE_SHARDS, value: "4" }
            - { name: RAY_AUTH_MODE, value: token }
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: { name: replayserve-ray, key: token }
          envFrom:
            - secretRef: { name: replayserve-tokens }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          # Fails while a shard is away.
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: "4", memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: store, mountPath: /data, readOnly: true }
            - { name: object-store, mountPath: /dev/shm }
      volumes:
        - name: store
          persistentVolumeClaim: { claimName: replayserve-store, readOnly: true }
        - name: object-store
          emptyDir: { medium: Memory }
---
apiVersion: v1
kind: Service
metadata:
  name: replayserve-sharded
spec:
  selector:
    app.kubernetes.io/name: replayserve
    app.kubernetes.io/component: planner
  ports:
    - { name: http, port: 8000, targetPort: http }
---
# Ray runs code for whoever has its token, and sends that token in the clear, so only members may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: replayserve-ray
spec:
  podSelector:
    matchLabels: { replayserve/ray: member }
  ingress:
    - from:
        - podSelector:
            matchLabels: { replayserve/ray: member }
    - ports:
        - port: 8000
