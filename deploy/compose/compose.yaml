# A CA and two gateways behind HAProxy, on the host of a salt-master. docs/installing.md has the steps.
name: saltgate

x-saltgate: &saltgate
  image: saltgate
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-gateway: &gateway
  <<: *saltgate
  command: [gateway, --proxy-protocol, --trusted-proxy, 10.0.1.10, --metrics-listen, ":4691"]
  environment:
    SALTGATE_TOKEN: ${GATEWAY_TOKEN:-}
  depends_on: [ca]
  stop_grace_period: 30s
  ulimits:
    nofile: 524288

services:
  init:
    <<: *saltgate
    command: [ca, init, --if-absent, --url, "${URL:?}"]
    restart: "no"
    volumes: ["ca:/var/lib/saltgate"]

  ca:
    <<: *saltgate
    command: [ca, serve, --ca-listen, ":4607", --nats-listen, ":4222",
              --ca-advertise, "ca:4607", --nats-advertise, "tls://ca:4222", --metrics-listen, ":4690"]
    depends_on:
      init: {condition: service_completed_successfully}
    volumes: ["ca:/var/lib/saltgate"]
    # For the bridge, which runs on the host.
    ports: ["127.0.0.1:4607:4607", "127.0.0.1:4222:4222"]

  gateway1:
    <<: *gateway
    volumes: ["gateway1:/var/lib/saltgate"]
    networks:
      default: {}
      edge: {ipv4_address: 10.0.1.11}

  gateway2:
    <<: *gateway
    volumes: ["gateway2:/var/lib/saltgate"]
    networks:
      default: {}
      edge: {ipv4_address: 10.0.1.12}

  balancer:
    image: docker.io/library/haproxy:lts-alpine
    restart: unless-stopped
    user: root # until it has bound its port
    tmpfs: [/run/haproxy]
    volumes: ["../haproxy/passthrough.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["443:443"]
    networks:
      edge: {ipv4_address: 10.0.1.10}

networks:
  # The addresses are those in HAProxy's file.
  edge:
    ipam:
      config: [{subnet: 10.0.1.0/24}]

volumes:
  ca:
  gateway1:
  gateway2:
