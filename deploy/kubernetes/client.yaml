# A client on each node, in the namespace of muster.yaml. It holds no secret: its service account is its proof.
# Set the image below, and then, with your namespace for NS:
#   kubectl create clusterrolebinding muster-NS --clusterrole=system:auth-delegator --serviceaccount=NS:muster
#   kubectl create configmap muster-pin --from-literal=pin="$(agent secret pin)"
#   kubectl apply -f client.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-client
automountServiceAccountToken: false
---
# The API of the client on the caller's own node.
apiVersion: v1
kind: Service
metadata:
  name: muster-client
spec:
  internalTrafficPolicy: Local
  # A client with no leader still answers stale reads, and says what is wrong.
  publishNotReadyAddresses: true
  selector: {app: muster, component: client}
  ports:
    - {name: http, port: 8500}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: muster-client
spec:
  selector:
    matchLabels: {app: muster, component: client}
  template:
    metadata:
      labels: {app: muster, component: client}
    spec:
      serviceAccountName: muster-client
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: muster:0.2.0
          args:
            - agent
            - -data-dir=/var/lib/muster
            # The servers admit a pod under its own name only.
            - -node=$(POD_NAME)
            - -advertise=$(POD_IP)
            - -client=0.0.0.0
            - -retry-join=muster-server
            - -hcl=auto_config { enabled = true, auth_method = "kubernetes", ca_pin = "$(CA_PIN)", intro_token_file = "/var/run/muster/token" }
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: CA_PIN
              valueFrom: {configMapKeyRef: {name: muster-pin, key: pin}}
          ports:
            - {name: serflan, containerPort: 8301}
            - {name: serflan-udp, containerPort: 8301, protocol: UDP}
            - {name: http, containerPort: 8500}
          readinessProbe:
            httpGet: {path: /v1/agent/ready, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            requests: {cpu: 25m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/muster}
            - {name: tmp, mountPath: /tmp}
            - {name: proof, mountPath: /var/run/muster, readOnly: true}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        # With its own audience, the token is good for Muster and for nothing else.
        - name: proof
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: muster, expirationSeconds: 600}
