#!/usr/bin/env bash
# Installs Debian's Prometheus 2, and unpacks Prometheus 3 and Alertmanager from Debian sid into .tools/bin.
set -euo pipefail

command -v promtool >/dev/null || {
  apt-get -o DPkg::Lock::Timeout=600 update -qq
  apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends prometheus
}

bin=$PWD/.tools/bin
templates=/usr/share/prometheus/alertmanager # Debian's Alertmanager does not start without them, at this path.
[[ -x $bin/amtool && -d $templates ]] && exit

# sid gets a source list and indexes of its own, so the system never sees its packages.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir -p lists/partial
chown -R _apt .
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" >sid.list
sid=(-qq -o Dir::Etc::SourceList="$scratch/sid.list" -o Dir::Etc::SourceParts=/dev/null
  -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch")
apt-get "${sid[@]}" update
apt-get "${sid[@]}" download prometheus promtool prometheus-alertmanager
for package in *.deb; do dpkg -x "$package" root; done

install -D -m 644 -t $templates root$templates/*.tmpl
install -D root/usr/bin/prometheus "$bin/prometheus3"
install root/usr/bin/promtool "$bin/promtool3"
install root/usr/bin/prometheus-alertmanager "$bin/alertmanager"
install root/usr/bin/amtool "$bin/amtool"
