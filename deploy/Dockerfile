# From the top of the repository:
#   docker build -f deploy/Dockerfile -t saltgate --build-arg VERSION=v1.2.3 .
ARG GO_IMAGE=docker.io/library/golang:1.26
FROM $GO_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN CGO_ENABLED=0 go build -trimpath -tags nobadger,nobbolt,nomysql,nopgx -o /out/saltgate \
        -ldflags "-s -w -X github.com/saltgate/saltgate/internal/command/cli.release=$VERSION" ./cmd/saltgate \
    && mkdir -p /out/lib/saltgate && chmod 700 /out/lib/saltgate

# It has no shell, so a bridge in it can have no --ready-command.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/saltgate /usr/bin/saltgate
COPY --from=build --chown=65532:65532 /out/lib /var/lib
COPY LICENSE /
ENV PATH=/usr/bin SALTGATE_LOG_FORMAT=json
USER 65532:65532
EXPOSE 8443
ENTRYPOINT ["saltgate"]
CMD ["--help"]
