FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/hooks-cli --root /built

FROM debian:bookworm-slim
# Without root certificates no HTTPS receiver can be trusted, and the server does not start.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 -m 700 /data /secrets
COPY --from=build /built/bin/hooks /usr/local/bin/hooks
COPY deploy/entrypoint.sh /usr/local/bin/hooks-entrypoint
USER 10001:10001
# The default store, hooks.db, is created here.
WORKDIR /data
VOLUME /data
# The master key and admin token are generated here. It is not a VOLUME, since an anonymous volume
# is not reattached to the next container: the entry point requires an explicit mount instead.
ENV HOOKS_SECRETS_DIR=/secrets
ENV HOOKS_LISTEN=0.0.0.0:8071
EXPOSE 8071
ENTRYPOINT ["/bin/sh", "/usr/local/bin/hooks-entrypoint"]
CMD ["serve"]
