{
  config,
  lib,
  pkgs,
  ...
}:
let
  cfg = config.services.slipway;
  yaml = pkgs.formats.yaml { };
  home = "/var/lib/slipway";
  configFile = yaml.generate "slipway.yaml" cfg.settings;
in
{
  options.services.slipway = {
    enable = lib.mkEnableOption "Slipway, the Discord bot for a cluster's runbooks";

    package = lib.mkOption {
      type = lib.types.package;
      default = pkgs.callPackage ./package.nix { };
      defaultText = lib.literalMD "Slipway, built with this system's nixpkgs";
      description = "The Slipway package, which also brings the systemd unit.";
    };

    settings = lib.mkOption {
      inherit (yaml) type;
      default = { };
      description = ''
        Slipway's config, written to /etc/slipway/slipway.yaml. Everyone on the machine can read it,
        so name each secret by its file or credential.
      '';
    };

    credentials = lib.mkOption {
      # Not `path`: Nix would copy the secret into its store.
      type = lib.types.attrsOf (lib.types.strMatching "/.*");
      default = { };
      example.discord-token = "/run/agenix/discord-token";
      description = ''
        Files that systemd reads as root and hands to the bot. In `settings`, a secret
        is then `{ credential = "NAME"; }`, and a path is `"$CREDENTIALS_DIRECTORY/NAME"`.
      '';
    };
  };

  config = lib.mkIf cfg.enable {
    assertions = [
      {
        assertion = !builtins.isString (cfg.settings.discord.token or null);
        message = "services.slipway.settings.discord.token would be readable in the Nix store. Put it in services.slipway.credentials.";
      }
    ];

    services.slipway.settings.stateDir = lib.mkDefault home;

    environment.etc."slipway/slipway.yaml".source = configFile;
    environment.systemPackages = [ cfg.package ];

    users.groups.slipway = { };
    users.users.slipway = {
      isSystemUser = true;
      group = "slipway";
      inherit home;
    };

    systemd.packages = [ cfg.package ];
    systemd.services.slipway = {
      wantedBy = [ "multi-user.target" ];
      path = [ config.nix.package ];
      restartTriggers = [ configFile ];
      serviceConfig.LoadCredential = lib.mapAttrsToList (name: file: "${name}:${file}") cfg.credentials;
    };
  };
}
