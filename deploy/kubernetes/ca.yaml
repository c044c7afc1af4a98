apiVersion: v1
kind: Namespace
metadata:
  name: salt
  labels: {pod-security.kubernetes.io/enforce: baseline}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: saltgate-ca}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: saltgate-ca}
spec:
  # NATS is embedded. A second replica needs a NATS cluster: see docs/operations.md.
  replicas: 1
  serviceName: saltgate-ca
  selector:
    matchLabels: {app: saltgate-ca}
  template:
    metadata:
      labels: {app: saltgate-ca}
    spec:
      serviceAccountName: saltgate-ca
      automountServiceAccountToken: false
      enableServiceLinks: false # their variables would start with SALTGATE_
      securityContext: {runAsNonRoot: true, fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        - name: init
          image: saltgate
          args: [ca, init, --if-absent, --url, "$(URL)"]
          env:
            # Below the volume's top, which is root's.
            - &dir {name: SALTGATE_DIR, value: /var/lib/saltgate/state}
            - name: URL
              valueFrom: {configMapKeyRef: {name: saltgate-ca, key: URL}}
          securityContext: &confined {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: state, mountPath: /var/lib/saltgate}]
      containers:
        - name: ca
          image: saltgate
          args: [ca, serve, --ca-listen, ":4607", --nats-listen, ":4222", --ca-advertise, "saltgate-ca:4607", --nats-advertise, "tls://saltgate-ca:4222",
                 --admission, /etc/saltgate/admission.yaml, --page-listen, "127.0.0.1:4680", --metrics-listen, ":4690"]
          env: [*dir]
          ports:
            - {name: ca, containerPort: 4607}
            - {name: nats, containerPort: 4222}
            - {name: metrics, containerPort: 4690}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext: *confined
          volumeMounts:
            - {name: state, mountPath: /var/lib/saltgate}
            - {name: rules, mountPath: /etc/saltgate}
            - {name: cluster, mountPath: /etc/cluster}
      volumes:
        - {name: rules, configMap: {name: saltgate-ca}}
        # Any service account may read the keys that sign the cluster's tokens. This one has no other right.
        - name: cluster
          projected:
            sources: [{configMap: {name: kube-root-ca.crt}}, {serviceAccountToken: {path: token}}]
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata: {name: saltgate-ca}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: saltgate-ca}
  ports:
    - {name: ca, port: 4607}
    - {name: nats, port: 4222}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: saltgate-ca}
spec:
  podSelector:
    matchLabels: {app: saltgate-ca}
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{key: app, operator: In, values: [saltgate-gateway, salt-master]}]
      ports: [{port: ca}, {port: nats}]
    - ports: [{port: metrics}]
