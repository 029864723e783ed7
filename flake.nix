{
  description = "A Discord bot that carries out the risky runbooks of a self-hosted cluster";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-unstable";

  outputs =
    { self, nixpkgs }:
    {
      packages = nixpkgs.lib.genAttrs [ "x86_64-linux" "aarch64-linux" ] (system: {
        default = nixpkgs.legacyPackages.${system}.callPackage ./deploy/nix/package.nix { };
      });

      nixosModules.default = ./deploy/nix/module.nix;
    };
}
