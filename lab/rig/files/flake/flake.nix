{
  # No inputs: the builds use the programs of the Debian machine that runs them.
  outputs = { self }:
    let
      guest = name: release: {
        config.services.k3s = { enable = true; role = "agent"; };
        config.microvm.volumes = [{ image = "var.img"; mountPoint = "/var/lib"; }];
        config.microvm.declaredRunner = import ./runner.nix name release;
      };
    in
    { nixosConfigurations = builtins.mapAttrs guest (builtins.fromJSON (builtins.readFile ./guests.json)); };
}
