apiVersion: v1
kind: ServiceAccount
metadata: {name: salt-master}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata: {name: salt-master}
data:
  # Add your file_roots and pillar_roots, or gitfs. Every replica must serve the same.
  master: |
    interface: 127.0.0.1
    user: root
    pki_dir: /var/lib/salt/pki
    cachedir: /var/lib/salt/cache
    sock_dir: /var/lib/salt/sock
    extension_modules: /var/lib/salt/cache/extmods
---
# Masters keep nothing, and nothing connects to them.
apiVersion: apps/v1
kind: Deployment
metadata: {name: salt-master}
spec:
  replicas: 2
  selector:
    matchLabels: {app: salt-master}
  template:
    metadata:
      labels: {app: salt-master}
    spec:
      serviceAccountName: salt-master
      enableServiceLinks: false # their variables would start with SALTGATE_
      terminationGracePeriodSeconds: 660 # outlasts the bridge's --finish and --drain
      # One user for both, as the bridge writes the master's key files.
      securityContext: {runAsUser: 0, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        - name: setup
          image: saltgate
          args: [master, setup]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/salt/master, subPath: master}
            - {name: drop-ins, mountPath: /etc/salt/master.d}
            - {name: salt, mountPath: /var/lib/salt}
      containers:
        - name: master
          image: salt-master
          command: [salt-master]
          lifecycle:
            # The bridge has this socket until the master's work has finished.
            preStop: {exec: {command: [sh, -c, "while [ -S /var/lib/salt/sock/saltgate/bridge.ipc ]; do sleep 1; done"]}}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts:
            - {name: config, mountPath: /etc/salt/master, subPath: master}
            - {name: drop-ins, mountPath: /etc/salt/master.d}
            - {name: salt, mountPath: /var/lib/salt}
        - name: bridge
          image: saltgate
          args: [bridge, --jwt-file, /var/run/saltgate/token, --ca-addr, "saltgate-ca:4607", --metrics-listen, ":4692"]
          envFrom: [{configMapRef: {name: saltgate-root}}]
          ports: [{name: metrics, containerPort: 4692}]
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe: # for a Service in front of salt-api, and for rollouts
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 1
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/salt/master, subPath: master}
            - {name: drop-ins, mountPath: /etc/salt/master.d}
            - {name: salt, mountPath: /var/lib/salt}
            - {name: identity, mountPath: /var/lib/saltgate}
            - {name: token, mountPath: /var/run/saltgate}
      volumes:
        - {name: config, configMap: {name: salt-master}}
        - {name: drop-ins, emptyDir: {}}
        - {name: salt, emptyDir: {}}
        - {name: identity, emptyDir: {medium: Memory}}
        - name: token
          projected:
            sources: [{serviceAccountToken: {audience: saltgate, expirationSeconds: 600, path: token}}]
