# The router's image, which also runs any other `selvedge` command.
#
#   docker build -t selvedge:0.1.0 .
#
# With no registry in reach, build the binary outside. docs/guides/install.md shows how to put it, and
# the C libraries that it needs, into DIR/rootfs:
#
#   docker build -t selvedge:0.1.0 --target prebuilt -f Dockerfile DIR

FROM scratch AS prebuilt
# The pattern lets a builder that runs every stage pass here when there is no rootfs.
COPY Dockerfile* rootfs* /
ENTRYPOINT ["/usr/local/bin/selvedge"]
CMD ["router"]

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p selvedge

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/selvedge /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/selvedge"]
CMD ["router"]
