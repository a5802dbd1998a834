#!/usr/bin/env bash
# Checks that the crate compiles for macOS and Windows, with a toolchain from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/.."

targets=(aarch64-apple-darwin x86_64-pc-windows-msvc)
version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
toolchain="$PWD/.tools/rust-$version"

if [[ ! -x $toolchain/bin/cargo ]]; then
    conda=$(type -P micromamba mamba conda | head -n 1) || true
    "${conda:?micromamba or conda is needed}" create -y -p "$toolchain" --override-channels \
        -c conda-forge "rust>=$version" "${targets[@]/#/rust-std-}" >/dev/null
fi

# The stable ABI needs no interpreter of the target's.
unset PYO3_PYTHON
for target in "${targets[@]}"; do
    echo "Checking $target"
    PATH="$toolchain/bin:$PATH" PYO3_NO_PYTHON=1 cargo clippy --quiet --features python \
        --target "$target" --target-dir target/platforms -- -D warnings
done
