#!/bin/bash
# Runs a command in an emulated machine whose one RDMA port, rxe0, is software RoCE, and exits with its status.
# The machine has no network. It sees this one's files read-only, and starts in $TB/soft-roce/out, which it may write.
#   soft-roce.sh COMMAND...        TB_CPUS (2) and TB_SECONDS (900) set its processors and its time limit
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=lib.sh
source "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/lib.sh"

state=$TB/soft-roce
modules=(virtio_pci 9pnet_virtio 9p dummy crc32_generic rdma_rxe)

# Debian's kernel is unpacked and not installed, so this machine's boot is left alone.
fetch_kernel() {
    [[ -d $state/kernel ]] && return
    local package
    package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $2}')
    (cd "$state" && apt-get download "$package") >>"$TB/log/apt.log" 2>&1 || die "no kernel: see $TB/log/apt.log"
    dpkg-deb -x "$state/$package"_*.deb "$state/unpacking"
    depmod -b "$state/unpacking" "${package#linux-image-}"
    mv "$state/unpacking" "$state/kernel"
    rm "$state/$package"_*.deb
}

write_initrd() {
    local tree=$state/initrd module
    mkdir -p "$tree/host"
    cp /bin/busybox "$tree/"
    modprobe -d "$state/kernel" -S "$(ls "$state/kernel/lib/modules")" --show-depends -a "${modules[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ {print $2}' | while read -r module; do
        cp "$module" "$tree/"
        echo "/${module##*/}"
    done >"$tree/modules"
    cat >"$tree/init" <<'END'
#!/busybox sh
for module in $(/busybox cat /modules); do /busybox insmod "$module"; done
/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
/busybox mount -t devtmpfs dev /host/dev
/busybox mount -t tmpfs run /host/run
/busybox mkdir /host/run/out /host/run/tmp
/busybox mount -t 9p -o trans=virtio out /host/run/out
/busybox chroot /host /bin/bash -c "$(/busybox cat /job)"
/busybox poweroff -f
END
    chmod +x "$tree/init"
    cat >"$tree/job" <<END
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run/tmp TMPDIR=/run/tmp LANG=C.UTF-8
mount -t proc proc /proc && mount -t sysfs sys /sys && hostname soft-roce && ulimit -l unlimited &&
    ip link set lo up && ip link add eth0 up mtu 9000 type dummy && ip address add $tb_net.1/24 dev eth0 &&
    rdma link add rxe0 type rxe netdev eth0 && cd /run/out && { ${*@Q}; echo \$? >status; } 2>&1 | cat
END
    (cd "$tree" && find . | busybox cpio -o -H newc 2>/dev/null) >"$state/initrd.cpio"
}

(($#)) || usage
mkdir -p "$TB/log" "$state"
need qemu-system-x86 busybox-static kmod iproute2 ibverbs-providers perftest
fetch_kernel
rm -rf "$state/initrd" "$state/out"
mkdir "$state/out"
write_initrd "$@"
timeout --foreground "${TB_SECONDS:-900}" qemu-system-x86_64 -accel tcg -cpu Nehalem -smp "${TB_CPUS:-2}" -m 1536 \
    -nodefaults -nic none -display none -serial stdio -no-reboot \
    -kernel "$state"/kernel/boot/vmlinuz-* -initrd "$state/initrd.cpio" -append "console=ttyS0 loglevel=1 panic=-1" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -virtfs "local,path=$state/out,mount_tag=out,security_model=none" </dev/null || true
[[ -s $state/out/status ]] || die "the command did not end, or the machine did not start"
exit "$(<"$state/out/status")"
