# Finds NVIDIA's cards and toolkit. Part of tools/setup/build, whose variables and helpers it uses.
# shellcheck shell=bash disable=SC2154

# The range that CUDA 13.0 compiles for. Each target but 90 and 120 carries PTX as well, which later series can run.
oldest_architecture=75
newest_architecture=121
wsl_libraries=/usr/lib/wsl/lib
boot_id=/proc/sys/kernel/random/boot_id

# A description of the NVIDIA cards and driver that changes when they do. Empty where there is neither.
nvidia_hardware() {
  local device vendor class model
  for device in /sys/bus/pci/devices/*; do
    [[ -r $device/vendor ]] || continue
    read -r vendor <"$device/vendor"
    read -r class <"$device/class"
    [[ $vendor == 0x10de && $class == 0x03* ]] && read -r model <"$device/device" && echo "$model"
  done
  cat /proc/driver/nvidia/version 2>/dev/null || true
  compgen -G '/dev/nvidia[0-9]*' || true
  # WSL2 shows no card's model, but a new card needs a new boot.
  if compgen -G "$wsl_libraries/libcuda.so*"; then cat "$boot_id"; fi
}

# Empty without a usable card.
query_architectures() {
  local capability found=()
  for capability in $(PATH=$PATH:$wsl_libraries nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>>"$log" |
    grep -Ex '[0-9]+\.[0-9]' | tr -d . | sort -nu); do
    ((capability < oldest_architecture)) ||
      found+=($((capability < newest_architecture ? capability : newest_architecture)))
  done
  (IFS=';' && echo "${found[*]}")
}

# A value for CMAKE_CUDA_ARCHITECTURES, or `none`.
cuda_architectures() {
  local hardware found
  if [[ ${TANDEM_CUDA_ARCHITECTURES-} ]]; then
    echo "${TANDEM_CUDA_ARCHITECTURES//[, ]/;}"
    return
  fi
  hardware=$(nvidia_hardware)
  if [[ ! $hardware ]]; then
    echo none
    return
  fi
  # nvidia-smi can take a second to wake the cards, so its answer is kept.
  if ! holds "$cache/hardware" "$hardware"; then
    found=$(query_architectures)
    if [[ $found ]]; then
      echo "$found" >"$cache/architectures"
      echo "$hardware" >"$cache/hardware"
    fi
  fi
  # With no answer yet, the back end is built for the oldest architecture, so that it is there to say what is wrong.
  cat "$cache/architectures" 2>/dev/null || echo "$oldest_architecture"
}

# The folder of the system's CUDA 13. Fails where there is none.
system_cuda() {
  local nvcc toolkit
  nvcc=$(readlink -f "$(command -v nvcc)") || true
  for toolkit in "${CUDA_HOME-}" "${CUDA_PATH-}" /usr/local/cuda /opt/cuda "${nvcc%/bin/nvcc}"; do
    # A toolkit in /usr would put the system's C library headers in front of the pinned compiler's.
    [[ $toolkit && $toolkit != /usr && -x $toolkit/bin/nvcc ]] || continue
    [[ -f $toolkit/include/cublasLt.h && -f $toolkit/include/nvrtc.h ]] || continue
    grep -Eqs '^#define CUDA_VERSION 13[0-9]{3}\b' "$toolkit/include/cuda.h" && readlink -f "$toolkit" && return
  done
  return 1
}

# has_system_cudnn TOOLKIT: whether cuDNN 9 is in one of the places where the build looks.
has_system_cudnn() {
  grep -Eqs '^#define CUDNN_MAJOR 9\b' {"$1/include",/usr/include,/usr/include/x86_64-linux-gnu}/cudnn_version.h
}
