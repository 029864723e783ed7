export const NIX_SYSTEM = `${process.arch === 'arm64' ? 'aarch64' : 'x86_64'}-linux`;

/** No inputs, so it builds in a moment, with the same attributes and the same runner layout as microvm.nix. */
export const flakeText = (toolPath: string, program: string): string => `{
  outputs = { self }: let
    make = name: script: derivation {
      inherit name;
      system = "${NIX_SYSTEM}";
      builder = "/bin/sh";
      args = [ "-ec" script ];
      PATH = "${toolPath}";
    };
    package = name: version: make "\${name}-\${version}" "echo \${name} \${version} > $out";
    services = release: {
      ${program} = {
        enable = release.role != "none";
        inherit (release) role;
        serverAddr = if release.joins then "https://lab:6443" else "";
      };
    };
    guest = name: release: let
      version = release.k3s or "1.34.\${toString release.version}";
      k3s = if release.kind == "unbuildable"
        then make "${program}-\${version}" "for n in 1 2 3; do echo compiling part $n; done; echo 'server.go:41: undefined: flannel'; exit 2"
        else package "${program}" version;
      system = make "nixos-system-\${name}-26.05" ''
        mkdir -p $out/etc/systemd/system
        [ \${release.role} = none ] || touch $out/etc/systemd/system/${program === 'k3s' ? 'k3s' : 'rke2-agent'}.service
        echo '\${builtins.toJSON release}' > $out/lab.json
        echo \${k3s} \${package "linux" "6.12.60"} > $out/packages
      '';
    in {
      config.services = services release;
      config.microvm.volumes = map (folder: { image = "\${folder}.img"; mountPoint = "/\${folder}"; }) [ "etc" "var" "home" ];
      config.microvm.declaredRunner = make "microvm-qemu-\${name}" ''
        mkdir -p $out/bin $out/share/microvm
        echo '#!/bin/sh' > $out/bin/microvm-run
        chmod +x $out/bin/microvm-run
        ln -s \${system} $out/share/microvm/system
      '';
    };
    releases = builtins.fromJSON (builtins.readFile ./guests.json);
    guests = builtins.mapAttrs guest releases;
    machine = name: release: let
      own = builtins.filter (guest: (releases.\${guest}.host or null) == name) (builtins.attrNames releases);
      each = describe: builtins.listToAttrs (map (guest: { name = guest; value = describe guest; }) own);
      baked = each (guest: {
        runner = guests.\${guest}.config.microvm.declaredRunner;
        inherit (releases.\${guest}) restartIfChanged autostart;
      });
      autostart = builtins.filter (guest: releases.\${guest}.autostart) own;
      installUnit = guest: ''
        printf '#!/bin/sh\\nset -e\\nln -sTf %s current\\n' \${baked.\${guest}.runner} > $out/bin/install-microvm-\${guest}-start
        printf '[Service]\\nExecStart=%s \\nType=oneshot\\n' $out/bin/install-microvm-\${guest}-start > $units/install-microvm-\${guest}.service
      '';
    in {
      config.microvm.vms = each (guest: { config = guests.\${guest}; });
      config.microvm.autostart = autostart;
      config.services = services release;
      config.disko.devices.disk.main.device = "/dev/disk/by-id/nvme-LAB_SSD_\${name}";
      config.system.build.diskoScript = make "disko" ''
        echo '#!/bin/sh' > $out
        echo exec lab-disko /dev/disk/by-id/nvme-LAB_SSD_\${name} >> $out
        chmod +x $out
      '';
      config.system.build.toplevel = make "nixos-system-\${name}-26.05" ''
        units=$out/etc/systemd/system
        mkdir -p $out/bin $units
        \${builtins.concatStringsSep "" (map installUnit own)}
        printf '[Unit]\\nWants=%s\\n' '\${toString (map (guest: "microvm@\${guest}.service") autostart)}' > $units/microvms.target
        echo '\${builtins.toJSON release.inhibitors}' > $out/switch-inhibitors
        echo '\${builtins.toJSON (release // { guests = baked; })}' > $out/lab.json
        ln -s \${package "systemd" "258.\${toString release.version}"} $out/systemd
        ln -s \${make "linux-\${release.kernel}" "mkdir $out; : > $out/bzImage"}/bzImage $out/kernel
        echo \${if release.role == "none" then "" else package "${program}" (release.k3s or "1.34.3")} > $out/packages
        echo '#!/bin/sh' > $out/bin/switch-to-configuration
        echo exec lab-switch-to-configuration $out '"$@"' >> $out/bin/switch-to-configuration
        chmod +x $out/bin/switch-to-configuration
      '';
    };
  in {
    nixosConfigurations = guests // builtins.mapAttrs machine (builtins.fromJSON (builtins.readFile ./machines.json));
  };
}
`;
