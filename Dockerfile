FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETARCH
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /out/root/bin/agent ./cmd/agent
RUN ln -s agent /out/root/bin/consul \
 && mkdir -p /out/root/etc/muster.d /out/owned/var/lib/muster /out/owned/tmp \
 && echo 'muster:x:65532:65532:Muster agent:/var/lib/muster:/bin/false' >/out/root/etc/passwd \
 && echo 'muster:x:65532:' >/out/root/etc/group

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/root/ /
COPY --from=build --chown=65532:65532 /out/owned/ /
# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV PATH=/bin CONSUL_DATA_DIR=/var/lib/muster
EXPOSE 8300 8301 8301/udp 8302 8302/udp 8500 8600 8600/udp
# There is no HEALTHCHECK: some schedulers hide an unhealthy container from its peers, and then no cluster could form.
ENTRYPOINT ["/bin/agent"]
CMD ["agent", "-dev", "-client=0.0.0.0"]
