#!/usr/bin/env bash
# Installs the peers of the benchmarks and of LeRobot's tests, each under .venv-peers/<name>, since their pins
# conflict. Usage: benchmarks/install_peers.sh [NAME ...]; with no name, all of them.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -A REQUIREMENTS=(
    # TorchRL's compiled sum tree, which prioritized sampling needs, does not load with an older torch.
    [torchrl]="torch==2.14.1 torchrl==0.15.0"
    [reverb]="dm-reverb[tensorflow]==0.14.0"
    [tianshou]="torch==2.13.0 tianshou==2.1.0"
    [lerobot]="lerobot==0.4.4"
    [cpprb]="cpprb==11.0.0"
    [d3rlpy]="torch==2.13.0 d3rlpy==2.8.1"
)

for peer in ${*:-${!REQUIREMENTS[*]}}; do
    read -ra requirements <<<"${REQUIREMENTS[$peer]:?is not a peer; choose from ${!REQUIREMENTS[*]}}"
    echo "Installing $peer"
    "${PYTHON:-python3}" -m venv ".venv-peers/$peer"
    # One at a time, so that the pinned torch is in place before a peer asks for any torch.
    for requirement in "${requirements[@]}"; do
        ".venv-peers/$peer/bin/pip" install --quiet --disable-pip-version-check "$requirement"
    done
    # The SDK runs beside LeRobot, as it does for its users.
    [ "$peer" != lerobot ] || .venv-peers/lerobot/bin/pip install --quiet --editable '.[images,video]'
    # torchcodec, which is LeRobot's quickest decoder, needs FFmpeg's shared libraries.
    if [ "$peer" = lerobot ] && command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$PWD/.venv-peers/lerobot/ffmpeg" --override-channels \
            --channel conda-forge ffmpeg=7
    fi
done
