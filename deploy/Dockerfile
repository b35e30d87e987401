# docker build --file deploy/Dockerfile --tag REGISTRY/tollgate:0.2.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package tollgate && strip target/release/tollgate

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/tollgate /usr/local/bin/tollgate
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/tollgate"]
