# Just enough of nixpkgs to evaluate the flake offline. It builds nothing, and checks no option's type.
let
  inherit (builtins) attrNames filter functionArgs intersectAttrs isString listToAttrs;
  lib = rec {
    inherit (builtins) elem;
    concatStrings = builtins.concatStringsSep "";
    escapeShellArg = text: "'${text}'";
    fetchers.proxyImpureEnvVars = [ ];
    filterAttrs = keep: set: removeAttrs set (filter (name: !keep name set.${name}) (attrNames set));
    genAttrs = names: valueOf: listToAttrs (map (name: { inherit name; value = valueOf name; }) names);
    importJSON = file: builtins.fromJSON (builtins.readFile file);
    last = list: builtins.elemAt list (builtins.length list - 1);
    makeBinPath = packages: builtins.concatStringsSep ":" (map (package: "${package}/bin") packages);
    mapAttrsToList = f: set: map (name: f name set.${name}) (attrNames set);
    removePrefix = prefix: builtins.substring (builtins.stringLength prefix) (-1);
    splitString = separator: text: filter isString (builtins.split separator text);
    strings.sanitizeDerivationName = name: name;
    mkDefault = value: value;
    mkIf = condition: value: if condition then value else { };
    inherit attrNames;
  };
  programs = "bash cacert coreutils findutils git gnugrep makeWrapper nix nixos-anywhere nodejs openssh redis util-linux";
  pkgsFor =
    system:
    let
      pkgs = lib.genAttrs (lib.splitString " " programs) (name: "/${name}") // {
        inherit lib;
        stdenv.hostPlatform.isAarch64 = system == "aarch64-linux";
        # Its "path" shows what would be fetched.
        runCommand = name: attrs: script: { inherit script; outPath = "<${name} ${attrs.outputHash or ""}>"; };
        callPackage = file: _: import file (intersectAttrs (functionArgs (import file)) pkgs);
        formats.yaml = _: { generate = _: settings: settings; };
      };
    in
    pkgs;
in
{
  inherit lib;
  legacyPackages = lib.genAttrs [ "x86_64-linux" "aarch64-linux" ] pkgsFor;
}
