#!/usr/bin/env bash
# Unpacks Debian's VictoriaMetrics into .tools/bin. Installing the package would also start a service.
set -euo pipefail

bin=$PWD/.tools/bin
[[ -x $bin/victoria-metrics ]] && exit

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
chown _apt .
apt-get -qq download victoria-metrics
dpkg -x victoria-metrics_*.deb root
install -D root/usr/bin/victoria-metrics "$bin/victoria-metrics"
