{
  lib,
  stdenv,
  runCommand,
  makeWrapper,
  cacert,
  nodejs,
  bash,
  coreutils,
  findutils,
  git,
  gnugrep,
  nix,
  nixos-anywhere,
  openssh,
  redis,
  util-linux,
}:
let
  root = ../..;
  manifest = lib.importJSON (root + "/package.json");
  locked = removeAttrs (lib.importJSON (root + "/package-lock.json")).packages [ "" ];

  cpu = if stdenv.hostPlatform.isAarch64 then "arm64" else "x64";
  fitsPlatform = entry: lib.elem "linux" (entry.os or [ "linux" ]) && lib.elem cpu (entry.cpu or [ cpu ]);
  isForCompiling =
    path: builtins.match "node_modules/(typescript|@typescript/.*|@types/.*|undici-types)" path != null;
  runtimePackages = lib.filterAttrs (_: entry: !(entry.dev or false) && fitsPlatform entry) locked;
  compilerPackages = lib.filterAttrs (
    path: entry: (entry.dev or false) && isForCompiling path && fitsPlatform entry
  ) locked;

  # package-lock.json has each tarball's hash but no address, so npm finds it and Nix checks it.
  # That leaves no second hash to keep up to date.
  tarballOf =
    path: entry:
    let
      name = entry.name or (lib.last (lib.splitString "node_modules/" path));
    in
    runCommand (lib.strings.sanitizeDerivationName "${name}-${entry.version}.tgz")
      {
        nativeBuildInputs = [ nodejs ];
        NODE_EXTRA_CA_CERTS = "${cacert}/etc/ssl/certs/ca-bundle.crt";
        impureEnvVars = lib.fetchers.proxyImpureEnvVars ++ [ "npm_config_registry" ];
        outputHashMode = "flat";
        outputHash = entry.integrity;
      }
      ''
        HOME=$TMPDIR npm pack --silent --ignore-scripts ${lib.escapeShellArg "${name}@${entry.version}"}
        mv ./*.tgz "$out"
      '';

  # No install script runs, as in a checkout. Some tarballs hold folders that can't be entered.
  unpack =
    packages:
    lib.concatStrings (
      lib.mapAttrsToList (path: entry: ''
        mkdir -p ${path}
        tar --extract --gzip --file ${tarballOf path entry} --directory ${path} \
          --strip-components=1 --delay-directory-restore --warning=no-unknown-keyword
        chmod -R u+rwX ${path}
      '') packages
    );

  source = builtins.path {
    name = "slipway-source";
    path = root;
    # A checkout may hold a config and secrets, which must stay out of the store.
    filter =
      path: _:
      builtins.match "/(src|commands|jobs|lab|deploy|docs|package.json|tsconfig.json|slipway.schema.json)(/.*)?" (
        lib.removePrefix (toString root) path
      ) != null;
  };

  programs = [
    bash
    coreutils
    findutils
    git
    gnugrep
    nix
    nixos-anywhere
    openssh
    redis
    util-linux
  ];
in
runCommand "slipway-${manifest.version}"
  {
    nativeBuildInputs = [
      nodejs
      makeWrapper
    ];
    meta = {
      inherit (manifest) description;
      license = lib.licenses.mit;
      mainProgram = "slipway";
      platforms = lib.platforms.linux;
    };
  }
  ''
    mkdir -p "$out/lib/systemd/system"
    cp -r --no-preserve=mode ${source} "$out/lib/slipway"
    cd "$out/lib/slipway"

    ${unpack (runtimePackages // compilerPackages)}
    node node_modules/typescript/bin/tsc
    rm -rf src commands jobs ${toString (lib.attrNames compilerPackages)}

    # A suffix, so that the machine's own Nix, which matches its daemon, comes first.
    makeWrapper ${nodejs}/bin/node "$out/bin/slipway" \
      --add-flags "$out/lib/slipway/dist/src/cli/slipway.js" \
      --suffix PATH : ${lib.makeBinPath programs}
    sed "s|^ExecStart=slipway|ExecStart=$out/bin/slipway|" deploy/slipway.service \
      > "$out/lib/systemd/system/slipway.service"
  ''
