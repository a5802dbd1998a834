#!/usr/bin/env bash
# Usage: scripts/provide.sh PROGRAM...
# Installs each program that is missing: from Debian's packages when run as root, else into
# .tools/. The Makefile puts .tools/bin on PATH.
set -euo pipefail

tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"
conda=$(type -P micromamba mamba conda | head -n 1) || true

present() {
    case $1 in
    python*) "$1" -c '' 2>/dev/null ;; # A version manager's shim can exist and yet not run.
    *) type -P "$1" >/dev/null ;;
    esac
}

from_debian() {
    [[ $EUID == 0 ]] && present apt-get && apt-get update -qq &&
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

from_conda_forge() {
    [[ -n $conda ]] &&
        "$conda" create -y -p "$tools/$program" --override-channels -c conda-forge "$@" >/dev/null &&
        ln -sf "$tools/$program/bin/$program" "$tools/bin/"
}

install_program() {
    case $program in
    redis-server | nginx | wrk) from_debian "$program" || from_conda_forge "$program" ;;
    runsc | nutcracker | goaccess) from_debian "$program" ;;
    python3.14t) from_conda_forge python-freethreading=3.14 ;;
    python3.*) from_conda_forge "python=${program#python}" ;;
    *) from_conda_forge "$program" ;;
    esac
}

mkdir -p "$tools/bin"
for program; do
    present "$program" && continue
    echo "Installing $program"
    if ! install_program; then
        echo "$program is missing and could not be installed. Put it on PATH, or install" \
            "micromamba or conda and run this again." >&2
        exit 1
    fi
done
