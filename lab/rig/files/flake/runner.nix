# A runner with microvm.nix's layout. It boots the rig's Debian image, with the release's own files on top.
name: { version, address, mac, podNetwork, kubeletFlags }:
let
  make = name: attributes: script: derivation (attributes // {
    inherit name;
    system = "x86_64-linux";
    builder = "/bin/sh";
    args = [ "-ec" script ];
    PATH = "/usr/bin";
  });

  image = make "busybox-image.tar" { } "sh -e ${./container-image.sh}";

  cni = builtins.toJSON {
    cniVersion = "1.0.0";
    name = "pods";
    plugins = [{
      type = "ptp";
      ipam = { type = "host-local"; subnet = podNetwork; dataDir = "/run/cni"; routes = [{ dst = "0.0.0.0/0"; }]; };
    }];
  };

  system = make "guest-system-${name}-${toString version}" { inherit cni; } ''
    cp -r --no-preserve=mode ${./guest} root
    cp -r --no-preserve=mode ${./secrets + "/${name}"}/. root
    mkdir -p root/etc/cni/net.d $out
    echo "$cni" > root/etc/cni/net.d/pods.conflist
    cp ${image} root/etc/containerd/busybox.tar
    cat > root/etc/release <<END
    NAME=${name}
    VERSION=${toString version}
    ADDRESS=${address}
    KUBELET_FLAGS="${toString kubeletFlags}"
    END
    tar -cf $out/root.tar --owner=0 --group=0 -C root .
  '';

  programs = {
    # The emulator is used even where there is KVM, so that the rig behaves alike everywhere.
    microvm-run = ''
      [ -e var.img ] || { truncate -s 2G var.new; /usr/sbin/mkfs.ext4 -q var.new; mv var.new var.img; }
      exec qemu-system-x86_64 -name ${name} -accel tcg -m 1024 -nodefaults -display none -no-reboot \
        -kernel /vmlinuz \
        -append 'root=/dev/nvme0n1 rootwait rw init=/usr/local/sbin/guest-init console=ttyS0 quiet panic=-1 mitigations=off no_timer_check cryptomgr.notests' \
        -drive if=none,id=root,format=raw,snapshot=on,file=/var/lib/guest.img -device nvme,drive=root,serial=root \
        -drive if=virtio,format=raw,readonly=on,file=${system}/root.tar \
        -drive if=virtio,format=raw,cache=unsafe,file=var.img \
        -netdev tap,id=net,ifname=${name},script=no,downscript=no -device virtio-net-pci,netdev=net,mac=${mac},romfile= \
        -device virtio-rng-pci \
        -serial stdio -serial unix:power.sock,server=on,wait=off
    '';
    microvm-shutdown = ''
      [ -z "''${MAINPID-}" ] || echo | socat STDIO,ignoreeof UNIX-CONNECT:power.sock > /dev/null
    '';
    tap-up = ''
      [ ! -e /sys/class/net/${name} ] || ip link delete ${name}
      ip tuntap add name ${name} mode tap user microvm
      ip link set ${name} master rig0 up
    '';
    tap-down = "ip link delete ${name}";
  };

  install = program: script: ''
    cp ${make program { script = "#!/bin/sh -e\n${script}"; } ''printf %s "$script" > $out''} $out/bin/${program}
  '';
in
make "microvm-qemu-${name}" { } ''
  mkdir -p $out/bin $out/share/microvm
  ${toString (builtins.attrValues (builtins.mapAttrs install programs))}
  chmod +x $out/bin/*
  ln -s ${system} $out/share/microvm/system
''
