#!/bin/sh
# Checks and builds the Java example, which tests/polyglot then runs. Needs Maven and JDK 17.
set -eu
rm -rf clients/java-example/target
mvn --batch-mode --quiet --file clients/java-example spotless:check compile
