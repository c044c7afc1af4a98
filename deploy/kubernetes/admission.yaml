# Pods join by their service account's token, and leave the roster an hour after they have gone.
# `kubectl get --raw /.well-known/openid-configuration` shows the issuer. A managed cluster's is
# public: leave out `keys`, `keys-token` and `issuer-ca` there.
jwt:
  - &pod
    issuer: https://kubernetes.default.svc.cluster.local
    keys: https://kubernetes.default.svc/openid/v1/jwks
    keys-token: /etc/cluster/token
    issuer-ca: /etc/cluster/ca.crt
    audience: saltgate
    id: "{kubernetes.io/pod/name}"
    ephemeral: 1h
    claims: {sub: "system:serviceaccount:salt:saltgate-gateway"}
    role: gateway
  - <<: *pod
    claims: {sub: "system:serviceaccount:salt:salt-master"}
    role: bridge
