#!/bin/sh
# Replaces the copy of KaTeX that the report embeds with the given release, unchanged. Needs npm.
set -eu
version=${1:?usage: update_katex.sh VERSION}
target=$(cd "$(dirname "$0")/.." && pwd)/src/diagevo/report/assets/katex
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
tar -xzf "$(npm pack --silent "katex@$version")"
rm -rf "$target"
mkdir -p "$target/fonts"
cp package/LICENSE package/dist/katex.min.js package/dist/katex.min.css "$target"
cp package/dist/fonts/*.woff2 "$target/fonts"
echo "$version" > "$target/VERSION"
