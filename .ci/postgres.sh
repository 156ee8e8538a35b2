#!/bin/sh
# Installs PostgreSQL and PgBouncer. The tests start private instances of both.
set -eu

if ! ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || ! [ -x /usr/sbin/pgbouncer ]; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends postgresql pgbouncer
fi
