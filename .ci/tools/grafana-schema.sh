#!/bin/bash
# Grafana publishes its dashboard and panel schemas as TypeScript types. This turns them into JSON Schema for the tests.
set -euo pipefail
schemas=$PWD/.tools/grafana-schema
[ -s "$schemas/dashboard.json" ] && exit

command -v npm >/dev/null || apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends npm
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
npm install --silent --ignore-scripts --prefix . @grafana/schema@13.2.3 ts-json-schema-generator@2.9.0

convert() {
    node_modules/.bin/ts-json-schema-generator --no-type-check --out "$schemas/$1.json" \
        --path "node_modules/@grafana/schema/dist/types/raw/$2/x/types.gen.d.ts"
}
for panel in stat state-timeline table timeseries; do
    convert $panel "composable/${panel/-/}/panelcfg"
done
convert dashboard dashboard
