# Three servers of a closed cluster. Set the image below to your build of the Dockerfile, and then:
#   agent secret create
#   kubectl create secret generic muster-cluster --from-file=secret=cluster.secret
#   kubectl apply -f muster.yaml
# Do not apply this to a cluster that is open before reading docs/deploy.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: muster-join
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # To check a client's proof. That also takes the ClusterRoleBinding that client.yaml names.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: muster-join
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: muster-join
subjects:
  - kind: ServiceAccount
    name: muster
---
# Names for the pods. It lists those that are not ready too, since a server is ready only once it has met the others.
apiVersion: v1
kind: Service
metadata:
  name: muster-server
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: muster, component: server}
  ports:
    - {name: server, port: 8300}
    - {name: serflan, port: 8301}
    - {name: serflan-udp, port: 8301, protocol: UDP}
---
# The API and DNS, from servers that have a leader.
apiVersion: v1
kind: Service
metadata:
  name: muster
spec:
  selector: {app: muster, component: server}
  ports:
    - {name: http, port: 8500}
    - {name: dns, port: 53, targetPort: dns}
    - {name: dns-udp, port: 53, targetPort: dns-udp, protocol: UDP}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: muster-server
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: muster, component: server}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: muster-server
spec:
  serviceName: muster-server
  # Keep -bootstrap-expect equal to this.
  replicas: 3
  # With the default, the second pod would wait for the first to be ready, which needs the second.
  podManagementPolicy: Parallel
  # Time for a restarted server to catch up before the next one stops.
  minReadySeconds: 10
  selector:
    matchLabels: {app: muster, component: server}
  template:
    metadata:
      labels: {app: muster, component: server}
      annotations:
        consul.hashicorp.com/auto-join-port: "8301"
    spec:
      serviceAccountName: muster
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # Preferences, so that a cluster of one node can run it too.
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: muster, component: server}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: muster, component: server}
      containers:
        - name: agent
          image: muster:0.2.0
          args:
            - agent
            - -server
            - -bootstrap-expect=3
            - -data-dir=/var/lib/muster
            - -node=$(POD_NAME)
            - -advertise=$(POD_IP)
            - -client=0.0.0.0
            - -ui
            - -retry-join=provider=k8s namespace=$(POD_NAMESPACE) label_selector=app=muster,component=server
            - |
              -hcl=acl {
                auth_method {
                  name                = "kubernetes"
                  type                = "kubernetes"
                  ca_cert_file        = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
                  reviewer_token_file = "/var/run/secrets/kubernetes.io/serviceaccount/token"
                  config { Host = "https://kubernetes.default.svc", Audiences = ["muster"] }
                  binding_rule {
                    selector  = "serviceaccount.namespace == `$(POD_NAMESPACE)` and serviceaccount.name == `muster-client`"
                    bind_type = "join"
                    bind_name = "${pod.name}"
                  }
                }
              }
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # Not optional: without it a pod must wait, and never start open.
            - name: MUSTER_CLUSTER_SECRET
              valueFrom: {secretKeyRef: {name: muster-cluster, key: secret}}
            # These two are for a cluster that began open: its gossip key, and what stays open while it closes.
            - name: MUSTER_ENCRYPT
              valueFrom: {secretKeyRef: {name: muster-gossip, key: key, optional: true}}
            - name: CONSUL_LOCAL_CONFIG
              valueFrom: {configMapKeyRef: {name: muster-closing, key: config, optional: true}}
          ports:
            - {name: server, containerPort: 8300}
            - {name: serflan, containerPort: 8301}
            - {name: serflan-udp, containerPort: 8301, protocol: UDP}
            - {name: http, containerPort: 8500}
            - {name: dns, containerPort: 8600}
            - {name: dns-udp, containerPort: 8600, protocol: UDP}
          # There is no liveness probe: restarting a server never brings back a quorum.
          readinessProbe:
            httpGet: {path: /v1/agent/ready, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/muster}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
